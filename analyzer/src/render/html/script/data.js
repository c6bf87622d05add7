// The report's data, as data.rs packs it, with its indices turned into references.

async function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

export const report = await unpack(document.getElementById("data").textContent);
export const allTests = report.runs.flatMap((run) => run.tests);
export const allProcesses = report.runs.flatMap((run) => run.processes);

function linkRun(run, index) {
  run.index = index;
  for (const test of run.tests) {
    test.interval = run.intervals[test.interval];
    Object.assign(test, { run, findings: [], suffered: [] });
    test.interval.test = test;
  }
  for (const process of run.processes) {
    process.parent = run.processes[process.parent];
    process.started_by = run.intervals[process.started_by];
    Object.assign(process, { run, findings: [] });
  }
  for (const [index, card] of run.cards.entries()) {
    Object.assign(card, { run, index });
    for (const item of [...card.series, ...card.failures, ...card.holdings]) {
      item.process = run.processes[item.process];
      item.interval = run.intervals[item.interval];
    }
  }
  run.testsByName = Map.groupBy(run.tests, (test) => test.interval.name);
  run.processesByPid = Map.groupBy(run.processes, (process) => process.pid);
}

/** With no attempt given, the last. */
export function testNamed(run, name, attempt) {
  const tests = run.testsByName.get(name);
  return tests?.findLast((test) => !attempt || test.interval.attempt === attempt);
}

/** A pid comes back after an exec, and can be reused. Findings are about those with memory. */
export function processWithPid(run, pid) {
  const processes = run.processesByPid.get(pid);
  return processes?.findLast((process) => process.devices.length > 0) ?? processes?.at(-1);
}

export function cardOf(run, uuid) {
  return run.cards.find((card) => card.device === uuid);
}

function linkFinding(finding, index) {
  const run = report.runs[finding.run];
  Object.assign(finding, {
    run,
    number: index + 1,
    href: `#finding-${index + 1}`,
    card: cardOf(run, finding.device),
    test: testNamed(run, finding.test, finding.attempt),
    process: processWithPid(run, finding.pid),
  });
  finding.test?.findings.push(finding);
  finding.process?.findings.push(finding);
  for (const victim of finding.victims) victim.run = run;
  // Failures that share a cause of their own making are no victims of the first among them.
  if (finding.oom && !finding.is_victim) return;
  const victims = finding.full_pool?.failed_tests ?? finding.victims.map(({ test }) => test);
  for (const name of new Set(victims)) {
    const victim = testNamed(run, name);
    if (victim !== finding.test) victim?.suffered.push(finding);
  }
}

function linkPlace(place, index) {
  const findings = place.findings.map((finding) => report.findings[finding]);
  const victims = place.has_victims ? findings.flatMap((finding) => finding.victims) : [];
  victims.sort((one, other) => one.run.index - other.run.index || one.seconds - other.seconds);
  Object.assign(place, { findings, victims, number: index + 1, href: `#place-${index + 1}` });
  for (const finding of findings) finding.place = place;
  for (const victim of place.victim_findings) report.findings[victim].cause = place;
}

/** Whether the test ran out of memory because something else held it. */
export function isVictim(test) {
  return test.suffered.length > 0 || test.findings.some((finding) => finding.is_victim);
}

/** Gives each failed allocation its finding, and draws an engine that refused to start as one. */
function linkFailures(card, findings) {
  const byProcess = Map.groupBy(findings, (finding) => finding.pid);
  for (const failure of card.failures) {
    const earlier = byProcess
      .get(failure.process.pid)
      ?.filter(({ oom }) => oom.seconds <= failure.at);
    failure.finding = earlier?.at(-1);
  }
  for (const finding of findings.filter(({ oom, process }) => oom.call === null && process)) {
    const { oom, bytes, process } = finding;
    card.failures.push({ at: oom.seconds, bytes, process, finding, isRefusal: true });
  }
  card.failures.sort((one, other) => one.at - other.at);
}

report.runs.forEach(linkRun);
report.findings.forEach(linkFinding);
report.places.forEach(linkPlace);
export const ooms = report.findings.filter((finding) => finding.oom && finding.card);
ooms.sort((one, other) => one.oom.seconds - other.oom.seconds);
for (const [card, findings] of Map.groupBy(ooms, ({ card }) => card)) linkFailures(card, findings);
for (const run of report.runs) {
  run.failures = run.cards.flatMap((card) => card.failures.map(({ at }) => ({ card, at })));
  run.failures.sort((one, other) => one.at - other.at);
}
for (const items of [allTests, allProcesses, report.engines]) {
  for (const [index, item] of items.entries()) item.number = index + 1;
}
