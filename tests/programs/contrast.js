// Run in a page. Lists the text that has less than WCAG's 4.5 to 1 against what lies behind it.
{
  const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  // Of these colours, painted over each other.
  const luminance = (colours) => {
    for (const colour of colours) {
      pixel.fillStyle = colour;
      pixel.fillRect(0, 0, 1, 1);
    }
    const linear = (part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...pixel.getImageData(0, 0, 1, 1).data].map((n) => linear(n / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const groundsOf = (node) =>
    node ? [...groundsOf(node.parentElement), getComputedStyle(node).backgroundColor] : [];
  const hasText = (node) =>
    node.checkVisibility() && [...node.childNodes].some((child) => child.data?.trim());
  const isFaint = (node) => {
    const style = getComputedStyle(node);
    const ink = luminance([node instanceof SVGElement ? style.fill : style.color]) + 0.05;
    const ground = luminance(groundsOf(node)) + 0.05;
    return Math.max(ink / ground, ground / ink) < 4.5;
  };
  const nodes = [...document.body.querySelectorAll("*")].filter(hasText);
  ({
    isDark: luminance(groundsOf(document.body)) < 0.5,
    faint: nodes.filter(isFaint).map((node) => node.outerHTML),
  });
}
