// Serves the repositories in $HOME over https on loopback, to the user `dev` with the password in the first argument.
// It prints its port, and ends with its input.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { buffer } from "node:stream/consumers";

const home = process.env.HOME;
const keys = { key: readFileSync(`${home}/key.pem`), cert: readFileSync(`${home}/cert.pem`) };

const server = createServer(keys, async (request, response) => {
  const input = await buffer(request);
  if (request.headers.authorization !== `Basic ${btoa(`dev:${process.argv[2]}`)}`) {
    return response.writeHead(401, { "WWW-Authenticate": 'Basic realm="git"' }).end();
  }
  const [path, query] = request.url.split("?");
  const env = {
    PATH: process.env.PATH,
    GIT_PROJECT_ROOT: home,
    GIT_HTTP_EXPORT_ALL: "1",
    GIT_PROTOCOL: request.headers["git-protocol"],
    REMOTE_USER: "dev",
    REQUEST_METHOD: request.method,
    PATH_INFO: path,
    QUERY_STRING: query,
    CONTENT_TYPE: request.headers["content-type"],
    HTTP_CONTENT_ENCODING: request.headers["content-encoding"],
  };
  const { stdout } = spawnSync("git", ["http-backend"], { env, input });
  const end = stdout.indexOf("\r\n\r\n");
  const headers = stdout.toString("latin1", 0, end).split("\r\n");
  response.writeHead(200, Object.fromEntries(headers.map((line) => line.split(": ")))).end(stdout.subarray(end + 4));
});

server.listen(0, "127.0.0.1", () => console.log(String(server.address().port)));
process.stdin.on("end", () => process.exit()).resume();
