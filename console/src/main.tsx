import { render } from "preact";
import { App } from "./app";
import { revealInvisibleText } from "./invisible";

revealInvisibleText();
render(<App />, document.body);
