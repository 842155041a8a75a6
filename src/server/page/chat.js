// The conversation: what is attached, what is sent, and the replies as they arrive.
import { stream } from "./api.js";
import { byId, element } from "./dom.js";
import { Markdown } from "./markdown.js";

let modality; // "image" or "audio", if the model takes either
let transcribes = false;
let turns = [];
let files = [];
let running = null; // the AbortController of the open request

export function setModel(plan) {
  modality = plan.media?.items_per_prompt ? plan.media.modality : undefined;
  transcribes = plan.architecture.startsWith("Whisper");
  byId("instructions").hidden = transcribes;
  byId("attach").hidden = !modality;
  byId("attach").textContent = modality === "image" ? "Attach an image" : "Attach a clip";
  byId("file").accept = `${modality}/*`;
  byId("file").multiple = !transcribes;
  byId("prompt").placeholder = transcribes ? "Attach a clip. Text here guides the spelling." : "Send a message";
  byId("send").disabled = false;
}

// There is a choice only if the server has adapters.
export function setChoices(models) {
  const chosen = byId("adapter").value;
  byId("adapter").replaceChildren(...models.map(({ id }) => new Option(id, id, false, id === chosen)));
  byId("adapters").hidden = !models.some((model) => model.parent);
}

function setFiles(chosen) {
  files = transcribes ? chosen.slice(-1) : chosen;
  const chips = files.map((file) => {
    const onclick = () => setFiles(files.filter((other) => other !== file));
    return element("li", {}, element("button", { type: "button", title: "Remove", onclick }, `${file.name} ×`));
  });
  byId("attachments").replaceChildren(...chips);
}

function attach(event, chosen) {
  if (!modality || chosen.length === 0) return;
  event.preventDefault();
  setFiles([...files, ...chosen]);
}

const dataUrl = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve(reader.result);
  reader.onerror = () => reject(reader.error);
  reader.readAsDataURL(file);
});

// An empty field leaves the model's default.
function settings() {
  const fields = { temperature: byId("temperature"), max_completion_tokens: byId("max-tokens") };
  const given = Object.entries(fields).filter(([, input]) => input.value).map(([name, input]) => [name, input.valueAsNumber]);
  return byId("adapters").hidden ? given : [...given, ["model", byId("adapter").value]];
}

function transcribe(text, file, signal) {
  const form = new FormData();
  const fields = [["file", file], ["prompt", text], ["stream", true], ["stream_include_usage", true]];
  for (const [name, value] of [...fields, ...settings()]) form.append(name, value);
  return stream("v1/audio/transcriptions", form, signal);
}

function chat(conversation, signal) {
  const system = byId("system").value.trim();
  const messages = system ? [{ role: "system", content: system }, ...conversation] : conversation;
  const body = { messages, stream: true, stream_options: { include_usage: true }, ...Object.fromEntries(settings()) };
  return stream("v1/chat/completions", body, signal);
}

function userTurn(text, urls) {
  const type = `${modality}_url`;
  const parts = urls.map((url) => ({ type, [type]: { url } }));
  return { role: "user", content: parts.length === 0 ? text : [...parts, { type: "text", text }] };
}

function showQuestion(text, urls) {
  const preview = (src) =>
    modality === "image" ? element("img", { src, alt: "Attached image" }) : element("audio", { src, controls: true });
  return element("article", { className: "user" }, ...urls.map(preview), element("p", { className: "text" }, text));
}

// Keeps the end in view, unless the reader has scrolled away from it. Measuring the list lays it out, so that
// is done once a frame, however many tokens arrive.
let scrollPending = false;
function following(change) {
  const list = byId("messages");
  if (!scrollPending) {
    scrollPending = true;
    const atEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 48;
    requestAnimationFrame(() => {
      scrollPending = false;
      if (atEnd) list.scrollTop = list.scrollHeight;
    });
  }
  change();
}

// A transcript is not Markdown.
function plainText() {
  const text = new Text();
  const append = (more) => following(() => text.appendData(more));
  return { node: element("p", {}, text), append, flush() {} };
}

// Fills `reply`, and returns a line about how it went.
async function readReply(events, reply, reasoning, content) {
  const start = performance.now();
  const facts = [];
  for await (const { choices: [choice], usage } of events) {
    if (choice?.delta.reasoning && !reasoning.text) {
      following(() => reply.prepend(element("details", {}, element("summary", {}, "Reasoning"), reasoning.node)));
    }
    reasoning.append(choice?.delta.reasoning ?? "");
    content.append(choice?.delta.content ?? "");
    if (choice?.finish_reason === "length") facts.push("Cut at the length limit");
    if (usage) facts.push(`${usage.completion_tokens} tokens in ${((performance.now() - start) / 1000).toFixed(1)} s`);
  }
  return facts.join(" · ");
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

async function send(text, attached) {
  const conversation = turns; // "New chat" may replace it meanwhile
  const reasoning = new Markdown(following);
  const content = transcribes ? plainText() : new Markdown(following);
  content.node.classList.add("text");
  const footer = element("footer", {});
  const reply = element("article", { className: "assistant" }, content.node, footer);
  reply.setAttribute("aria-busy", true);
  byId("messages").append(reply);
  setRunning(new AbortController());
  const { signal } = running;
  let turn;
  try {
    const urls = await Promise.all(attached.map(dataUrl));
    turn = userTurn(text, urls);
    reply.before(showQuestion(text, urls));
    byId("messages").scrollTop = byId("messages").scrollHeight;
    const events = transcribes ? transcribe(text, attached[0], signal) : chat([...conversation, turn], signal);
    const facts = await readReply(events, reply, reasoning, content);
    following(() => footer.append(facts));
  } catch (error) {
    if (signal.aborted) {
      footer.append("Stopped");
    } else {
      following(() => footer.before(element("p", { className: "error", role: "alert" }, error.message)));
      // A refused message would fail every later turn too. It goes back into the box instead.
      turn = undefined;
      byId("prompt").value ||= text;
    }
  }
  reasoning.flush();
  content.flush();
  if (turn && !transcribes) conversation.push(turn, { role: "assistant", content: content.text });
  reply.setAttribute("aria-busy", false);
  setRunning(null);
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  const text = byId("prompt").value.trim();
  if (running || byId("send").disabled) return;
  if (files.length === 0 && transcribes) byId("file").click();
  if (files.length === 0 && (transcribes || !text)) return;
  send(text, files);
  byId("prompt").value = "";
  setFiles([]);
};
byId("prompt").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
};
byId("stop").onclick = () => running?.abort();
byId("clear").onclick = () => {
  running?.abort();
  turns = [];
  byId("messages").replaceChildren();
};
byId("attach").onclick = () => byId("file").click();
byId("file").onchange = (event) => {
  attach(event, event.target.files);
  event.target.value = "";
};
document.onpaste = (event) => attach(event, event.clipboardData.files);
document.ondrop = (event) => attach(event, event.dataTransfer.files);
document.ondragover = (event) => event.preventDefault();
