// Prints a job's text as it is generated, with only a Redis client: node subscribe.mjs JOB_ID
// It may start before the job is submitted, or after it has ended. See docs/protocol.md.
import { createClient } from "redis";

const url = process.env.TOKENQ_REDIS_URL ?? "redis://127.0.0.1:6379/0";
const prefix = process.env.TOKENQ_PREFIX ?? "tokenq";

// Yields each event of the job once and in order, whatever pub/sub drops. If Redis loses
// events that were yielded, a `reset` of the first choice is followed by the job from its start.
async function* events(id) {
  const redis = createClient({ url });
  const subscriber = redis.duplicate();
  const live = [];
  let behind = true;
  let ahead = false; // of the log, which then has lost events
  let doubt = null;
  let wake = () => {};

  for (const client of [redis, subscriber]) {
    client.on("error", (error) => console.error(`Redis: ${error.message}`)); // and it reconnects
    await client.connect();
  }
  subscriber.on("ready", () => {
    behind = true;
    wake();
  });
  await subscriber.subscribe(`${prefix}:events:${id}`, (message) => {
    live.push(JSON.parse(message));
    wake();
  });

  // The log after `seq` or, once that has expired, the stored output.
  async function stored(seq) {
    const [[state, output, error, doubtNow, doubtAfter], length, log] = await redis
      .multi()
      .hmGet(`${prefix}:job:${id}`, ["state", "output", "error", "doubt", "doubt_after"])
      .xLen(`${prefix}:log:${id}`)
      .xRange(`${prefix}:log:${id}`, `${seq + 1}`, "+")
      .exec();
    const changed = doubtNow !== doubt;
    [doubt, ahead] = [doubtNow, length < seq];
    if (changed && doubt && seq > Number(doubtAfter)) return [{ type: "reset", index: 0, seq: 0 }];
    if (log.length || !output) return log.map(({ message }) => JSON.parse(message.event));
    if (seq) throw new Error("the event log has expired: read the job again from its start");
    return [...JSON.parse(output), { type: "done", status: state, error: JSON.parse(error) }].map(
      (event, at) => ({ type: "delta", ...event, seq: at + 1 }),
    );
  }

  try {
    for (let seq = 0; ; ) {
      if (!behind && !live.length) await new Promise((resolve) => (wake = resolve));
      let batch = live.splice(0);
      if (behind || ahead) {
        behind = false;
        batch = await stored(seq).catch((error) => {
          if (redis.isReady) throw error;
          behind = true; // the connection dropped, and the next try waits for a new one
          return [];
        });
      }
      for (const event of batch) {
        if (event.seq > seq + 1 || event.seq === 0) behind = true;
        if (event.seq !== seq + 1 && event.seq !== 0) continue; // 0: read again from the start
        seq = event.seq;
        yield event;
        if (event.type === "done") return;
      }
    }
  } finally {
    subscriber.destroy();
    redis.destroy();
  }
}

const [id] = process.argv.slice(2);
if (!id) {
  console.error("usage: node subscribe.mjs JOB_ID");
  process.exit(2);
}
// A terminal would obey control characters in the model's text.
const printable = (text) => (process.stdout.isTTY ? text.replace(/[^\P{Cc}\n\t]/gu, "") : text);

for await (const event of events(id)) {
  if (event.type === "delta" && event.index === 0) process.stdout.write(printable(event.text));
  if (event.type === "reset" && event.index === 0) console.log("\n[starting again]");
  if (event.type === "done") {
    console.log();
    if (!["completed", "stopped"].includes(event.status)) {
      console.error(`${event.status}${event.error ? `: ${event.error.message}` : ""}`);
      process.exitCode = 1;
    }
  }
}
