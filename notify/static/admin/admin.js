// Entry point of every dashboard page. Each module listens on the document, so swapped-in markup needs no initialization.
import "./back_links.js";
import "./controls.js";
import "./dialogs.js";
import "./menus.js";
import "./password_confirmation.js";
import "./requests.js";
import "./tables.js";
import "./relative_times.js";
import "./toasts.js";
import "./unsaved_forms.js";
