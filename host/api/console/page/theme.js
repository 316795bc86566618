// Chooses light or dark: the system's, until the user asks for the other.

const system = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (system.matches ? "dark" : "light");

function apply() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? systemTheme();
}

export function followTheme() {
  system.addEventListener("change", apply);
  apply();
}

export function switchTheme() {
  const other = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  if (other === systemTheme()) localStorage.removeItem("theme");
  else localStorage.setItem("theme", other);
  apply();
}
