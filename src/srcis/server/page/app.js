// Labels, texts and file names are only ever set as textContent.
const $ = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, noun, plural = `${noun}s`) => `${count} ${count === 1 ? noun : plural}`;
const AT_ONCE = 4;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function call(path, inputs, label) {
  const options = { method: path === "classes" ? "GET" : "POST", headers: {} };
  if (sessionStorage.token) options.headers.authorization = `Bearer ${sessionStorage.token}`;
  if (typeof inputs?.[0] === "string") {
    options.headers["content-type"] = "application/json";
    options.body = JSON.stringify({ texts: inputs, labels: label ? [label] : [] });
  } else if (inputs) {
    options.body = new FormData();
    for (const file of inputs) options.body.append("files", file);
    if (label) options.body.append("labels", label);
  }
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server does not answer, or the upload was too large.");
  });
  $("login").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(sessionStorage.token ? "That is not the token." : "");
  const content = await response.json().catch(() => ({ detail: "The server failed." }));
  if (!response.ok) throw new Error(content.detail);
  return content;
}

function tell(message, { failed = false, serial } = {}) {
  $("message").textContent = message;
  $("notice").hidden = !message;
  $("notice").classList.toggle("failed", failed);
  $("undo").hidden = !serial;
  $("undo").value = serial ?? "";
}

async function refresh() {
  const { memory, inputs, classes } = await call("classes");
  const labels = Object.keys(classes).sort((a, b) => a.localeCompare(b));
  const examples = Object.values(classes).reduce((sum, count) => sum + count, 0);
  document.title = $("memory").textContent = memory;
  document.body.dataset.inputs = inputs ?? $("inputs").value;
  $("summary").textContent = inputs
    ? `${counted(labels.length, "class", "classes")}, from ${counted(examples, "example")}`
    : "Empty. Teach it two classes to begin.";
  $("main").hidden = false;
  $("asking").hidden = !inputs;
  $("choice").hidden = Boolean(inputs);
  $("labels").replaceChildren(...labels.map((value) => element("option", { value })));
  $("classes").replaceChildren(...labels.map((label) => element("li", {}, label, element("span", {}, classes[label]))));
}

// Runs a change of the memory, with its form disabled meanwhile.
async function changing(form, work) {
  const buttons = form.querySelectorAll("button");
  for (const button of buttons) button.disabled = true;
  try {
    await work();
    await refresh();
  } catch (error) {
    tell(error.message, { failed: true });
  }
  for (const button of buttons) button.disabled = false;
}

function showImage(image, file) {
  image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(file);
  return image;
}

function newCard(input) {
  const card = $("answer").content.firstElementChild.cloneNode(true);
  const form = card.querySelector("form");
  card.querySelector(".input").textContent = input.name ?? input;
  if (input.name) showImage(card.querySelector("img"), input).hidden = false;
  form.onsubmit = (event) => {
    event.preventDefault();
    const label = form.querySelector("input").value.trim();
    tell("Learning…");
    changing(form, async () => {
      const { moved, learned, serial } = await call("correct", [input], label);
      if (moved || learned) tell(`Learned this one as ${label}.`, { serial });
      else tell(`It had learned this one as ${label} before.`);
      form.reset();
      await answer(card, input);
    });
  };
  return card;
}

async function answer(card, input) {
  const part = (name) => card.querySelector(name);
  try {
    const [found] = (await call("predict", [input])).predictions;
    part(".label").textContent = found.label;
    part(".confidence").textContent = percent(found.confidence);
    part(".route").textContent = found.route === "fast" ? "fast: at first sight" : "slow: after a second look";
    part(".route").hidden = part("form").hidden = false;
    part(".unknown").hidden = !found.unknown;
    const choice = ({ label, confidence }) =>
      element("button", { type: "button", onclick: () => (part("input").value = label) }, `${label} ${percent(confidence)}`);
    part(".others").replaceChildren(...found.alternatives.slice(0, 3).map(choice));
  } catch (error) {
    card.classList.add("failed");
    part(".label").textContent = error.message;
  }
}

function ask(inputs) {
  const waiting = inputs.map((input) => [newCard(input), input]);
  $("answers").prepend(...waiting.map(([card]) => card));
  const work = async () => {
    while (waiting.length) await answer(...waiting.shift());
  };
  for (let worker = 0; worker < AT_ONCE; worker++) work();
}

const examples = new Set();

function addExamples(files) {
  for (const file of files) {
    const button = element("button", { type: "button", title: `Take out ${file.name}` });
    button.append(showImage(element("img", { alt: file.name }), file));
    button.onclick = () => (examples.delete(file), button.remove());
    examples.add(file);
    $("examples").append(button);
  }
}

function lessonInWords(lesson, label) {
  const { confusions, suspects } = lesson.findings;
  return [
    `Learned ${counted(lesson.examples, "example")} of ${label}.`,
    lesson.skipped && `Skipped ${lesson.skipped} that it had learned before.`,
    lesson.disputed.length && `It has ${lesson.disputed.length} under another name: classify and correct those.`,
    confusions.length && `It is often taken for ${confusions.map((pair) => pair.other).join(" or ")}.`,
    suspects.length && `Check ${suspects[0].input}, which looks like ${suspects[0].likelier}.`,
  ].filter(Boolean).join(" ");
}

$("teach").onsubmit = (event) => {
  event.preventDefault();
  const label = $("teach-label").value.trim();
  const lines = $("teach-texts").value.split("\n").filter((line) => line.trim());
  const inputs = document.body.dataset.inputs === "texts" ? lines : [...examples];
  if (!inputs.length) return tell("Add at least one example.", { failed: true });
  tell(`Learning ${counted(inputs.length, "example")}…`);
  changing($("teach"), async () => {
    const lesson = await call("learn", inputs, label);
    tell(lessonInWords(lesson, label), { serial: lesson.examples && lesson.serial });
    examples.clear();
    $("examples").replaceChildren();
    $("teach-label").value = $("teach-texts").value = "";
  });
};

// A browser lends the camera only to localhost and to HTTPS. Elsewhere, a phone opens its own camera for a file.
async function useCamera(take, several) {
  if (!navigator.mediaDevices) {
    $("capture").onchange = () => (take([...$("capture").files]), ($("capture").value = ""));
    return $("capture").click();
  }
  const stream = await navigator.mediaDevices
    .getUserMedia({ video: { facingMode: "environment" } })
    .catch((error) => tell(`The camera can't be used: ${error.message}.`, { failed: true }));
  if (!stream) return;
  let shots = 0;
  $("shots").textContent = "";
  $("video").srcObject = stream;
  $("camera").onclose = () => stream.getTracks().forEach((track) => track.stop());
  $("shoot").onclick = () => {
    const canvas = element("canvas", { width: $("video").videoWidth, height: $("video").videoHeight });
    if (!canvas.width) return;
    canvas.getContext("2d").drawImage($("video"), 0, 0);
    const name = `camera-${++shots}.jpg`;
    canvas.toBlob((blob) => take([new File([blob], name)]), "image/jpeg", 0.92);
    $("shots").textContent = counted(shots, "photo");
    if (!several) $("camera").close();
  };
  $("camera").showModal();
}

for (const [name, take] of [["ask", ask], ["teach", addExamples]]) {
  const zone = $(`${name}-drop`), chooser = $(`${name}-files`);
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = (event) => (zone.classList.remove("over"), take([...event.dataTransfer.files]));
  chooser.onchange = () => (take([...chooser.files]), (chooser.value = ""));
  $(`${name}-camera`).onclick = () => useCamera(take, name === "teach");
}
// Otherwise the browser would leave the page to show the file.
document.ondragover = document.ondrop = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};

const start = () => refresh().then(() => tell(""), (error) => tell(error.message, { failed: true }));
$("ask-form").onsubmit = (event) => (event.preventDefault(), ask([$("ask-text").value]), $("ask-form").reset());
$("login").onsubmit = (event) => (event.preventDefault(), (sessionStorage.token = $("token").value.trim()), start());
$("undo").onclick = () =>
  changing($("notice"), async () => tell(`Took back: ${(await call(`undo?serial=${$("undo").value}`)).undone}.`));
$("inputs").onchange = () => (document.body.dataset.inputs = $("inputs").value);
$("close").onclick = () => $("camera").close();
start();
