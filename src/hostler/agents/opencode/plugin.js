// Runs inside the server, for what its configuration cannot express. driver.py is the other end.
import { once } from "node:events";
import { createInterface } from "node:readline";

// The server has read it by now. Commands, MCP servers and language servers would all inherit it.
delete process.env.OPENCODE_SERVER_PASSWORD;

let loads = 0;
let orders;

export const Hostler = async () => ({
  async config(config) {
    // The first load shows hostler the user's own rules. It then writes one line, and has the server load again.
    if (++loads !== 2) return;
    const [line] = await once(createInterface({ input: process.stdin }), "line");
    orders = JSON.parse(line);
    const { permissions, instructions, environment } = orders;

    const agents = (config.agent ??= {});
    for (const [name, permission] of Object.entries(permissions)) {
      const renamed = Object.values(agents).find((agent) => agent.name === name);
      (renamed ?? (agents[name] ??= {})).permission = permission;
    }
    config.instructions = [...instructions, ...(config.instructions ?? [])];
    config.experimental = { ...config.experimental, continue_loop_on_deny: true };
    config.snapshot = false; // it doubles the time of a turn, for an undo that hostler does not use

    for (const [name, value] of Object.entries(environment)) {
      if (value === null) delete process.env[name];
      else process.env[name] = value;
    }
  },

  // A prompt's own `system` field would be stored with each message, and be lost at a compaction.
  async "experimental.chat.system.transform"(_, { system }) {
    if (orders?.system) system[0] += `\n\n${orders.system}`;
  },
});
