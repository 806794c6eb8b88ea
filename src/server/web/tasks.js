// What the page does with a message, by the model's task. Each `run` takes a turn:
// {model, text, files, history, system, sampling, signal}, and writes into an Answer.
import { requestEvents, requestJson } from "./client.js";

const COMPLETION_TOKENS = 128; // the server's default of 16 shows too little
const SHOWN_VALUES = 8;

async function generate(path, fields, turn, answer) {
  const body = {
    model: turn.model,
    ...fields,
    ...turn.sampling,
    stream: true,
    stream_options: { include_usage: true, continuous_usage_stats: true },
  };
  for await (const event of requestEvents(path, { body, signal: turn.signal })) {
    const [choice] = event.choices;
    if (!choice) continue;
    answer.countTokens(event.usage?.completion_tokens ?? 0);
    answer.add(choice.delta?.content ?? choice.text ?? "", choice.delta?.reasoning ?? "");
    if (choice.finish_reason === "length") answer.ending = "Reached the token limit";
  }
}

function contentOf({ text, files }) {
  if (files.length === 0) return text;
  const parts = files.map(({ kind, url }) => ({ type: `${kind}_url`, [`${kind}_url`]: { url } }));
  return text ? [...parts, { type: "text", text }] : parts;
}

/** A question that got no answer is left out of the history, whose roles must alternate. */
async function chat(turn, answer) {
  const question = { role: "user", content: contentOf(turn) };
  const system = turn.system ? [{ role: "system", content: turn.system }] : [];
  const messages = [...system, ...turn.history, question];
  try {
    await generate("v1/chat/completions", { messages }, turn, answer);
  } finally {
    if (answer.text) turn.history.push(question, { role: "assistant", content: answer.text });
  }
}

function complete(turn, answer) {
  const fields = { prompt: turn.text, max_tokens: COMPLETION_TOKENS };
  return generate("v1/completions", fields, turn, answer);
}

async function resultOf(path, { model, text, signal }) {
  return (await requestJson(path, { body: { model, input: text }, signal })).data[0];
}

function listValues(values) {
  const shown = values.slice(0, SHOWN_VALUES).map((value) => value.toFixed(4));
  return `[${shown.join(", ")}${values.length > SHOWN_VALUES ? ", …" : ""}]`;
}

async function pool(turn, answer) {
  const { data } = await resultOf("pooling", turn);
  const vectors = Array.isArray(data[0]) ? data : [data];
  const count = vectors.length === 1 ? "A vector" : `${vectors.length} vectors`;
  answer.add(`${count} of ${vectors[0].length} values\n${vectors.map(listValues).join("\n")}`);
}

async function classify(turn, answer) {
  const { label, probs } = await resultOf("classify", turn);
  answer.add(`${label ?? "Scores"}\n${listValues(probs)}`);
}

export const TASKS = {
  chat: {
    title: "Start a conversation",
    text: "Answers appear as they are written, and the charts show the server at work.",
    placeholder: "Write a message",
    run: chat,
    samples: true,
  },
  complete: {
    title: "Continue a text",
    text: "This model has no chat template, so it goes on from each text that you send.",
    placeholder: "Begin a text",
    run: complete,
    samples: true,
  },
  pool: {
    title: "Turn text into vectors",
    text: "This model does not chat. Send a text to see what it makes of it.",
    placeholder: "Write a text",
    run: pool,
  },
  classify: {
    title: "Classify a text",
    text: "This model does not chat. Send a text to see its label and its scores.",
    placeholder: "Write a text",
    run: classify,
  },
  none: {
    title: "This server takes only token ids",
    text: "It was started with --skip-tokenizer-init, so it can read no text.",
  },
};
