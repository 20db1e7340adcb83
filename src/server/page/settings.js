// The system prompt and the sampling fields. One that is left empty is not sent, so the model's default holds.

const settings = () => Object.fromEntries([...new FormData($("settings"))].filter(([, value]) => value.trim()));

const systemMessages = () => settings().system ? [{role: "system", content: settings().system}] : [];

function samplingFields() {
  const {system, ...fields} = settings();
  return Object.fromEntries(Object.entries(fields).map(([name, value]) => [name, Number(value)]));
}

const markSettings = () => $("toggle-settings").classList.toggle("changed", Object.keys(settings()).length > 0);

$("settings").oninput = () => {
  remember("settings", settings());
  markSettings();
};
$("toggle-settings").onclick = ({target}) => {
  $("settings").hidden = !$("settings").hidden;
  target.ariaExpanded = !$("settings").hidden;
};

for (const [name, value] of Object.entries(recall("settings") ?? {})) $("settings").elements[name].value = value;
markSettings();
