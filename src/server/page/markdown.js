// Markdown as elements. markdown-it only parses: no string is ever read as markup, and HTML in the text stays text.
const markdown = markdownit({html: false, breaks: true});
markdown.validateLink = address => /^(https?:\/\/|mailto:)/i.test(address);

function linkTo(address, ...children) {
  if (!address) return element("span", "", ...children);  // the parser lets an empty one through
  return Object.assign(element("a", "", ...children), {href: address, title: address, target: "_blank", rel: "noreferrer"});
}

function openingElement(token) {
  if (token.tag === "a") return linkTo(token.attrGet("href"));
  const made = document.createElement(token.tag);
  if (token.attrGet("start") !== null) made.start = token.attrGet("start");
  if (token.attrGet("style")) made.style.textAlign = token.attrGet("style").replace("text-align:", "");
  return made;
}

function leafNode(token) {
  switch (token.type) {
    case "inline": return nodesOf(token.children);
    case "code_inline": return element("code", "", token.content);
    case "code_block": case "fence": return element("pre", "", element("code", "", token.content));
    case "softbreak": case "hardbreak": case "hr": return document.createElement(token.tag);
    // Loading it would tell its server whatever the model has put in the address.
    case "image": return linkTo(token.attrGet("src"), token.content || token.attrGet("src"));
    default: return token.content;
  }
}

function nodesOf(tokens) {
  const open = [new DocumentFragment()];
  for (const token of tokens.filter(token => !token.hidden)) {  // the paragraphs of a tight list are hidden
    if (token.nesting > 0) {
      open.push(open.at(-1).appendChild(openingElement(token)));
    } else if (token.nesting < 0) {
      open.pop();
    } else {
      open.at(-1).append(leafNode(token));
    }
  }
  return open[0];
}

// Blocks that have not changed stay, and with them what the reader has selected or scrolled.
function showMarkdown(box, text) {
  const blocks = [...nodesOf(markdown.parse(text, {})).childNodes];
  let kept = 0;
  while (kept < blocks.length && blocks[kept].isEqualNode(box.childNodes[kept] ?? null)) ++kept;
  while (box.childNodes.length > kept) box.lastChild.remove();
  for (const block of blocks.slice(kept)) box.append(block);
}
