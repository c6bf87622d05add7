// Light or dark: the system's choice, until the reader makes another.

export function themeSwitch(control) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = (isDark) => {
    document.documentElement.style.colorScheme = isDark ? "dark" : "light";
    control.ariaPressed = String(isDark);
    document.dispatchEvent(new Event("theme"));
  };
  system.addEventListener("change", () => apply(system.matches));
  control.addEventListener("click", () => apply(control.ariaPressed !== "true"));
  apply(system.matches);
}
