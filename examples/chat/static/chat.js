const [chat, status, form] = ["#chat", "#status", "form"].map((name) => document.querySelector(name));
const NOTES = { length: "Cut off at the length limit.", stopped: "Stopped.", cancelled: "Cancelled." };

// The chat is in localStorage, which tabs share. `answer` is the one in progress: its addresses are
// all that a reload or another tab needs to follow it.
const load = () => JSON.parse(localStorage.getItem("chat")) ?? { messages: [], answer: null };
let source;

function save(messages, answer = null) {
  localStorage.setItem("chat", JSON.stringify({ messages, answer }));
  render();
}

async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
  const reply = await response.json().catch(() => ({})); // a proxy's error page is no JSON
  if (!response.ok) throw new Error(reply.error?.message ?? `The server answered ${response.status}.`);
  return reply;
}

const complain = (error) => (status.textContent = error.message);

// Keeps the end in view, unless the reader has scrolled up.
function update(change) {
  const atEnd = chat.scrollHeight - chat.scrollTop - chat.clientHeight < 8;
  change();
  if (atEnd) chat.scrollTop = chat.scrollHeight;
}

function bubbleOf({ role, content, note }) {
  const bubble = document.createElement("p");
  bubble.className = role;
  bubble.textContent = content; // never innerHTML: a model can write markup
  if (note) bubble.dataset.note = note;
  return bubble;
}

function render() {
  const { messages, answer } = load();
  source?.close();
  status.textContent = "";
  form.send.disabled = Boolean(answer);
  form.stop.disabled = !answer;
  update(() => {
    chat.replaceChildren(...messages.map(bubbleOf));
    if (answer) chat.append(follow(messages, answer));
  });
}

function follow(messages, answer) {
  const bubble = bubbleOf({ role: "assistant", content: "" });
  const events = (source = new EventSource(answer.events)); // it reconnects by itself
  let phase = "Waiting for a worker…";
  let finish;

  function end(note) {
    if (load().answer?.events !== answer.events) return; // another tab was first, or the chat is new
    const content = bubble.textContent;
    if (content) return save([...messages, { role: "assistant", content, note }]);
    // A question with no answer leaves the chat: if it was refused, each later one would be too.
    save(messages.slice(0, -1));
    form.message.value ||= messages.at(-1).content;
    status.textContent = note ?? "The answer was empty.";
  }

  events.onopen = () => (status.textContent = phase);
  events.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    status.textContent = phase = "Answering…";
    finish = event.finish_reason ?? finish;
    if (event.type === "delta") update(() => bubble.append(event.text));
    if (event.type === "reset") bubble.replaceChildren();
    if (event.type === "done") end(event.error?.message ?? NOTES[event.status] ?? NOTES[finish]);
  };
  events.onerror = () => {
    if (events.readyState !== EventSource.CLOSED) status.textContent = "Reconnecting…";
    // A reload closes the source too, and then the answer must stay in progress.
    else setTimeout(end, 1000, "The answer has expired, or this page is not in TOKENQ_CORS_ORIGINS.");
  };
  return bubble;
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const messages = [...load().messages, { role: "user", content: form.message.value }];
  form.send.disabled = true;
  try {
    const turns = messages.map(({ role, content }) => ({ role, content }));
    save(messages, await post("/ask", { messages: turns }));
    form.reset();
    chat.scrollTop = chat.scrollHeight;
  } catch (error) {
    complain(error);
    form.send.disabled = false;
  }
};
form.message.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.send.click();
};
form.stop.onclick = () => post(load().answer.stop).catch(complain);
document.querySelector("#new").onclick = () => {
  form.stop.click();
  save([]);
};

addEventListener("storage", render); // another tab has changed the chat
render();
