// Returns what is hard to read on the page: text of low contrast, and text that is cut off
// without a hint.
window.findFaults = () => {
  const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });

  // Paints colours over each other, and returns the relative luminance of the result (WCAG 2).
  function luminance(colours) {
    for (const colour of colours) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) =>
      byte <= 10 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4,
    );
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }

  const faults = new Set();
  for (const element of document.querySelectorAll("body *:not(svg *)")) {
    if (!element.checkVisibility()) continue;
    const name = `${element.localName}.${element.className}`;
    const isCut = element.matches(".scroll:not(.overflows), .listing, .quote, .dump");
    if (isCut && element.scrollWidth > element.clientWidth + 1) faults.add(`${name} is cut off`);
    if (![...element.childNodes].some((node) => node.data?.trim())) continue;
    const layers = [];
    for (let box = element; box; box = box.parentElement) {
      layers.unshift(getComputedStyle(box).backgroundColor);
    }
    const shades = [layers, [...layers, getComputedStyle(element).color]].map(luminance);
    const contrast = (Math.max(...shades) + 0.05) / (Math.min(...shades) + 0.05);
    if (contrast < 4.5) faults.add(`${name} has a contrast of ${contrast.toFixed(1)}`);
  }
  return [...faults];
};
