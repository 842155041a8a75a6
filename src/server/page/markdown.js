// Shows a model's text as Markdown. The parser only gives tokens, from which the elements are made here, so
// nothing that the model writes is ever parsed as HTML or makes the browser fetch anything.
import { element } from "./dom.js";

const MAX_DEPTH = 32;
const parser = markdownit({ html: false });
// Any other link stays text.
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);

const link = (href, ...text) => element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, ...text);

// The tags are the parser's own, such as "p", "em" and "td".
function container(token) {
  if (token.tag === "a") return link(token.attrGet("href"));
  const node = element(token.tag, {});
  if (token.tag === "ol") node.start = token.attrGet("start") ?? 1;
  if (token.attrGet("style")) node.className = token.attrGet("style").replace("text-align:", "");
  return node;
}

function leaf(token) {
  switch (token.type) {
    case "inline": return build(token.children);
    case "code_inline": return element("code", {}, token.content);
    case "code_block": case "fence": return element("pre", {}, element("code", {}, token.content));
    case "softbreak": case "hardbreak": return element("br", {});
    case "hr": return element("hr", {});
    // An image's address can carry the conversation to another host.
    case "image": return link(token.attrGet("src"), token.content || "Image");
    default: return token.content;
  }
}

function build(tokens) {
  const open = [new DocumentFragment()];
  for (const token of tokens.filter(({ hidden }) => !hidden)) {
    const parent = open.at(-1);
    if (token.nesting === 0) parent.append(leaf(token));
    else if (token.nesting < 0) open.pop();
    else open.push(open.length < MAX_DEPTH ? parent.appendChild(container(token)) : parent);
  }
  return open[0];
}

// A text that grows. `around` is given each change to the page to make.
export class Markdown {
  node = element("div", { className: "markdown" });
  text = "";
  #around;
  #timer = null;
  #pause = 0;

  constructor(around) {
    this.#around = around;
  }

  append(text) {
    this.text += text;
    if (text) this.#timer ??= setTimeout(() => this.flush(), this.#pause);
  }

  flush() {
    clearTimeout(this.#timer);
    this.#timer = null;
    const start = performance.now();
    const blocks = [...build(parser.parse(this.text, {})).childNodes];
    const shown = [...this.node.childNodes];
    // Blocks that have not changed stay, and with them what the reader has selected.
    let same = 0;
    while (shown[same]?.isEqualNode(blocks[same] ?? null)) same++;
    this.#around(() => {
      for (const block of shown.slice(same)) block.remove();
      for (const block of blocks.slice(same)) this.node.append(block);
    });
    // The whole text is parsed each time, so a long one is shown less often.
    this.#pause = Math.max(30, 8 * (performance.now() - start));
  }
}
