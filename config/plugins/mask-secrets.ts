// Masks secrets in tool results. AssemblyScript, on the Extism PDK; build.sh compiles it.
//
// It works on the JSON text of the result. A secret has no character that JSON escapes,
// so masking it there keeps the text valid, and the input's `content` becomes the output's.
import { Host, Memory } from "@extism/as-pdk";

@external("extism:host/user", "notify")
declare function notify(message: u64): void;

const PREFIXES: string[] = ["sk-", "ghp_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "AKIA", "AIza", "hf_", "npm_"];
const MIN_LENGTH: i32 = 20;

function isTokenChar(code: i32): bool {
  const lower: i32 = code | 32;
  return (code >= 48 && code <= 57) || (lower >= 97 && lower <= 122) || code == 45 || code == 95;
}

function isSecret(word: string): bool {
  for (let i: i32 = 0; word.length >= MIN_LENGTH && i < PREFIXES.length; i++) {
    if (word.startsWith(PREFIXES[i])) return true;
  }
  return false;
}

export function init(): i32 {
  Host.outputString('{"name":"mask-secrets","version":"1"}');
  return 0;
}

export function on_tool_result(): i32 {
  const json: string = Host.inputString();
  const pieces: string[] = [];
  let copied: i32 = 0;
  let at: i32 = 0;
  while (at < json.length) {
    let end: i32 = at;
    while (end < json.length && isTokenChar(json.charCodeAt(end))) end++;
    if (end - at >= MIN_LENGTH && isSecret(json.slice(at, end))) {
      pieces.push(json.slice(copied, at) + "[MASKED]");
      copied = end;
    }
    // The letter of an escape such as \n is not the start of the next word.
    const isEscape: bool = json.charCodeAt(end) == 92;
    at = end + (!isEscape ? 1 : json.charCodeAt(end + 1) == 117 ? 6 : 2);
  }
  if (pieces.length == 0) {
    Host.outputString("{}");
    return 0;
  }
  notify(Memory.allocateString(`{"message":"masked ${pieces.length} secret(s)","level":"warning"}`).offset);
  // Not outputString, which counts characters for bytes and so cuts text that is not ASCII.
  Host.outputMemory(Memory.allocateString(pieces.join("") + json.slice(copied)));
  return 0;
}
