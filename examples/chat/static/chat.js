const chat = document.querySelector("#chat");
const status = document.querySelector("#status");
const form = document.querySelector("form");
const button = form.querySelector("button");

// `events` is the address of the answer in progress. It is all that a reload needs to resume.
const state = JSON.parse(sessionStorage.getItem("chat")) ?? { messages: [], events: null };
const save = () => sessionStorage.setItem("chat", JSON.stringify(state));

function show({ role, content }) {
  const bubble = document.createElement("p");
  bubble.className = role;
  bubble.textContent = content; // never innerHTML: a model can write markup
  chat.append(bubble);
  chat.scrollTop = chat.scrollHeight;
  return bubble;
}

function follow() {
  const bubble = show({ role: "assistant", content: "" });
  const source = new EventSource(state.events); // it reconnects by itself, with Last-Event-ID
  button.disabled = true;

  function end(problem) {
    source.close();
    if (bubble.textContent) state.messages.push({ role: "assistant", content: bubble.textContent });
    else bubble.remove();
    state.events = null;
    save();
    status.textContent = problem;
    button.disabled = false;
  }

  source.onopen = () => (status.textContent = "Answering…");
  source.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    if (event.type === "delta") bubble.append(event.text);
    if (event.type === "reset") bubble.replaceChildren();
    if (event.type === "done") end(event.error?.message ?? "");
    chat.scrollTop = chat.scrollHeight;
  };
  source.onerror = () => {
    if (source.readyState !== EventSource.CLOSED) status.textContent = "Reconnecting…";
    // A reload closes the source too, and then the answer must stay in progress.
    else setTimeout(end, 1000, "The answer cannot be read: is this page in TOKENQ_CORS_ORIGINS?");
  };
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const question = { role: "user", content: form.message.value };
  button.disabled = true;
  try {
    const response = await fetch("/ask", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ messages: [...state.messages, question] }),
    });
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.error.message);
    state.messages.push(question);
    state.events = answer.events;
    save();
    form.reset();
    show(question);
    follow();
  } catch (error) {
    status.textContent = error.message;
    button.disabled = false;
  }
};

state.messages.forEach(show);
if (state.events) follow();
