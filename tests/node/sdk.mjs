// Drives the executable in argv with Kimi's Node SDK, and prints each turn's status and text.
import { createRequire } from "node:module";

const [executable, nodeModules] = process.argv.slice(2);
const require = createRequire(`${nodeModules}/`);
const { createSession, createExternalTool } = require("@moonshot-ai/kimi-agent-sdk");
const { z } = require("zod");

const ciStatus = createExternalTool({
  name: "ci_status",
  description: "The state of a CI job",
  parameters: z.object({ job: z.string() }),
  handler: async ({ job }) => ({ output: `${job} is green`, message: "ok" }),
});

async function play(session, prompt, { interrupt = false } = {}) {
  const turn = session.prompt(prompt);
  let text = "";
  for await (const event of turn) {
    if (event.type === "error") throw new Error(JSON.stringify(event));
    if (event.type === "ApprovalRequest") {
      await turn.steer("also check the docs");
      await turn.approve(event.payload.id, "approve");
    }
    if (event.type === "ContentPart" && !(interrupt && text)) {
      text += event.payload.text ?? "";
      if (interrupt) await turn.interrupt();
    }
  }
  return [(await turn.result).status, text.trim()];
}

const options = { workDir: process.cwd(), executable, externalTools: [ciStatus] };
const first = createSession(options);
const turns = [await play(first, "[[0]]"), await play(first, "[[1]]", { interrupt: true }), await play(first, "[[2]]")];
await first.close();

const second = createSession({ ...options, sessionId: first.sessionId });
turns.push(await play(second, "[[3]]"));
await second.close();
console.log(JSON.stringify(turns));
