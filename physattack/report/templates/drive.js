// Steps through the frames that the page already holds. It writes no markup.
(() => {
  const FRAME_MS = 450;
  const approach = document.getElementById("approach");
  const frames = [...approach.querySelectorAll("li")];
  const slider = approach.querySelector("input");
  const cursor = approach.querySelector(".cursor");
  const button = (name) => approach.querySelector(`[data-do=${name}]`);
  const last = frames.length - 1;
  let current = 0;
  let timer = null;

  function show(number) {
    frames[current].removeAttribute("aria-current");
    current = Math.max(0, Math.min(last, number));
    const frame = frames[current];
    frame.setAttribute("aria-current", "step");
    slider.value = current;
    slider.setAttribute("aria-valuetext", frame.querySelector(".where").textContent);
    cursor.style.left = `${100 * frame.dataset.place}%`;
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    button("play").textContent = "Play";
  }

  function play() {
    if (current === last) show(0);
    button("play").textContent = "Pause";
    timer = setInterval(() => {
      show(current + 1);
      if (current === last) pause();
    }, FRAME_MS);
  }

  function stepTo(number) {
    pause();
    show(number);
  }

  button("previous").addEventListener("click", () => stepTo(current - 1));
  button("next").addEventListener("click", () => stepTo(current + 1));
  button("play").addEventListener("click", () => (timer === null ? play() : pause()));
  slider.addEventListener("input", () => stepTo(slider.valueAsNumber));
  approach.addEventListener("keydown", (event) => {
    const target = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: last }[event.key];
    if (target === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    stepTo(target);
  });

  approach.classList.add("stepping");
  approach.tabIndex = -1; // a click on a picture is enough for the keys to work
  approach.querySelector(".controls").hidden = false;
  cursor.hidden = false;
  show(0);
})();
