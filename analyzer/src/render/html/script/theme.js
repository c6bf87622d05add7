// Light or dark: the system's choice, until the reader makes another. The browser remembers that.

const THEME_KEY = "gputrace-theme";

/** A sandboxed frame has no storage, and throws at the mere mention of it. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

export function themeSwitch(control) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const ofSystem = () => (system.matches ? "dark" : "light");
  let chosen = withStorage((storage) => storage.getItem(THEME_KEY));
  const apply = () => {
    const theme = chosen ?? ofSystem();
    document.documentElement.style.colorScheme = theme;
    control.ariaPressed = String(theme === "dark");
    document.dispatchEvent(new Event("theme"));
  };
  system.addEventListener("change", apply);
  control.addEventListener("click", () => {
    const theme = control.ariaPressed === "true" ? "light" : "dark";
    // To switch back to the system's theme is to follow the system again.
    chosen = theme === ofSystem() ? null : theme;
    withStorage((storage) =>
      chosen ? storage.setItem(THEME_KEY, chosen) : storage.removeItem(THEME_KEY),
    );
    apply();
  });
  apply();
}
