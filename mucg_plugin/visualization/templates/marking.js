// Shows one item at a time. A button with `data-mark` sets its mark, and `data-key` is a shortcut.
const { items } = pageData;
const references = new Map(pageData.references);
const rowEndings = new Map(pageData.rowEndings);
const findElement = (selector) => document.querySelector(selector);
const marks = items.map(() => null);
let currentIndex = 0;
let renderItem;

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createReferenceImages(identity) {
  const images = references.get(identity).map((src) => createElement('img', { src, alt: '' }));
  return createElement('span', { className: 'references' }, ...images);
}

// localStorage throws if the browser blocks it or its quota is exceeded.
function accessStorage(operation) {
  try {
    operation(localStorage);
  } catch {
    findElement('#storage-warning').hidden = false;
    onbeforeunload = (event) => event.preventDefault();
  }
}

function loadMarks() {
  accessStorage((storage) => {
    for (const [index, item] of items.entries()) {
      const mark = storage.getItem(item.storageKey);
      marks[index] = rowEndings.has(mark) ? mark : null;
    }
  });
}

function showItem(index) {
  currentIndex = Math.min(Math.max(index, 0), items.length - 1);
  const item = items[currentIndex];
  const mark = marks[currentIndex];
  const markedCount = marks.filter((value) => value !== null).length;
  findElement('#heading').replaceChildren(
    createElement('b', {}, `Image ${currentIndex + 1} of ${items.length}`),
    ` (CSV row ${currentIndex + 2}): ${item.path}`,
  );
  findElement('#query img').src = item.image;
  findElement('progress').value = markedCount / items.length;
  findElement('#status').textContent = `${markedCount} of ${items.length} marked`;
  findElement('#result').hidden = markedCount < items.length;
  renderItem(item, mark);
  for (const button of document.querySelectorAll('[data-mark]')) {
    button.ariaPressed = String(button.dataset.mark === mark);
  }
}

function setMark(mark) {
  marks[currentIndex] = mark;
  accessStorage((storage) => storage.setItem(items[currentIndex].storageKey, mark));
  const unmarkedIndices = [marks.indexOf(null, currentIndex), marks.indexOf(null)];
  showItem(unmarkedIndices.find((index) => index >= 0) ?? currentIndex);
  if (!marks.includes(null)) findElement('#save').focus();
}

function clearMarks() {
  if (!confirm('Delete all marks of this page?')) return;
  marks.fill(null);
  accessStorage((storage) => items.forEach((item) => storage.removeItem(item.storageKey)));
  showItem(0);
}

function saveCsv() {
  const rows = items.map((item, index) => item.cells + (rowEndings.get(marks[index]) ?? ',\r\n'));
  const file = new Blob([pageData.csvHeader, ...rows, pageData.csvFooter], { type: 'text/csv' });
  createElement('a', { href: URL.createObjectURL(file), download: pageData.csvName }).click();
}

function handleKey(event) {
  const key = event.key?.toLowerCase();  // autocompletion sends events without a key
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (key === 's' && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    if (!event.repeat) saveCsv();
  } else if (!hasModifier && !event.target.matches('input')) {
    const control = findElement(`[data-key="${CSS.escape(key)}"]`);
    // Key repeat would mark images that the user has not seen.
    if (!control || (event.repeat && control.matches('[data-mark]'))) return;
    event.preventDefault();
    if (control.matches('input')) control.focus();
    else control.click();
  }
}

// `render(item, mark)` updates the elements that are specific to the page.
function startMarking(render) {
  renderItem = render;
  findElement('#previous').onclick = () => showItem(currentIndex - 1);
  findElement('#next').onclick = () => showItem(currentIndex + 1);
  findElement('#save').onclick = saveCsv;
  findElement('#clear').onclick = clearMarks;
  addEventListener('keydown', handleKey);
  addEventListener('click', (event) => {
    const button = event.target.closest('[data-mark]');
    if (button) setMark(button.dataset.mark);
  });
  addEventListener('storage', () => {  // another tab changed a mark
    loadMarks();
    showItem(currentIndex);
  });
  loadMarks();
  showItem(marks.indexOf(null));
}
