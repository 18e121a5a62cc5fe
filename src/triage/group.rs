//! Sorting crashes into groups: first by their stacks, then by what their traces say.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::findings::Finding;
use super::reproduce::{Run, Sketch};
use super::ways::Ways;
use crate::base::pool::{Deadline, Pool};
use crate::diagnosis::{Clue, Evidence};
use crate::engine::exec::{Engine, Error, Executor};
use crate::engine::probe::Probes;
use crate::failure::{Crash, FailureKind, Outcome};
use crate::program::SourceLine;
use crate::trace::dependences::Dependences;

/// How many of the user's frames make two untraced crashes alike.
const FRAMES_COMPARED: usize = 3;
/// How many inputs with one stack are traced. The others go with the one whose path is nearest.
const MOST_TRACES: usize = 256;
/// How often a run is traced before its crash is given up. An executor may repeat it, too.
const TRACE_ATTEMPTS: usize = 4;
const MOST_REASONS: usize = 3;
/// How many groups one relation lists.
const MOST_RELATED: usize = 100;
/// The least limit on a traced run. The flow probes slow one down several times.
const TRACE_LIMIT: Duration = Duration::from_secs(5);

/// The inputs of one root cause.
pub struct CrashGroup {
    /// The largest first.
    pub sites: Vec<CrashSite>,
    /// Why crashes that differ in kind or stack are together.
    pub merged_because: Vec<String>,
    /// What sets it apart, if another group crashes at one of its lines.
    pub apart_because: Option<String>,
    pub related: Vec<Relation>,
    /// How many frames tell its first site from the other groups' crashes at that line.
    pub distinguishing_frames: usize,
}

/// What a group has in common with others, which does not prove one cause.
pub struct Relation {
    /// Their positions among the groups.
    pub groups: Vec<usize>,
    pub because: String,
}

/// Inputs of one group that crash alike: in kind, line and caller.
pub struct CrashSite {
    /// That of the first input.
    pub crash: Crash,
    /// The way in which that input was run.
    pub way: usize,
    /// The last line that it ran, if it was traced and has no place.
    pub last_line: Option<SourceLine>,
    /// Indices of findings. The best examples come first: those traced, reliable and short.
    pub inputs: Vec<usize>,
}

struct Member<'a> {
    index: usize,
    crash: &'a Crash,
    sketch: &'a Sketch,
    is_unreliable: bool,
    way: usize,
    /// The innermost few of the user's frames.
    top: Vec<SourceLine>,
    took: Duration,
    evidence: Evidence,
}

impl CrashGroup {
    pub fn inputs(&self) -> impl Iterator<Item = usize> {
        self.sites.iter().flat_map(|it| it.inputs.iter().copied())
    }
}

/// The groups, the largest first, and whether time ran out before all were traced.
pub fn group_crashes(
    ways: &Ways,
    findings: &[Finding],
    runs: &[Option<Run>],
    deadline: Deadline,
) -> Result<(Vec<CrashGroup>, bool), Error> {
    let member = |(index, run)| Member::new(ways, index, Option::as_ref(run)?);
    let mut members: Vec<Member> = runs.iter().enumerate().filter_map(member).collect();
    members.sort_by_key(|it| (it.is_unreliable, findings[it.index].length, it.index));

    let [first, further] = samples(ways, &members);
    let is_partial = trace(ways, findings, &mut members, &first, deadline)? < first.len();
    trace(ways, findings, &mut members, &further, deadline.share(0.7))?;

    let mut sets = merge(&members);
    sets.sort_by_key(|set| (usize::MAX - set.len(), set.iter().map(|it| it.index).min()));
    let mut crashing_at: BTreeMap<&SourceLine, usize> = BTreeMap::new();
    for place in sets.iter().flat_map(|set| places(set)) {
        *crashing_at.entry(place).or_default() += 1;
    }
    let group = |set: &Vec<&Member>| {
        let has_twin = places(set).iter().any(|place| crashing_at[place] > 1);
        let mut group = describe(set, has_twin);
        let others = sets
            .iter()
            .filter(|it| has_twin && it[0].index != set[0].index);
        group.distinguishing_frames =
            telling_frames(&group.sites[0].crash, others.flatten().map(|it| it.crash));
        group
    };
    let mut groups: Vec<CrashGroup> = sets.iter().map(group).collect();
    relate(&mut groups, &sets);
    Ok((groups, is_partial))
}

/// Tells each group which others share a hint with it.
fn relate(groups: &mut [CrashGroup], sets: &[Vec<&Member>]) {
    let mut sharing: BTreeMap<&Clue, BTreeSet<usize>> = BTreeMap::new();
    for (position, set) in sets.iter().enumerate() {
        for hint in set.iter().flat_map(|member| &member.evidence.hints) {
            sharing.entry(hint).or_default().insert(position);
        }
    }
    for (hint, positions) in sharing {
        for &position in &positions {
            let related = &mut groups[position].related;
            let is_new = |other: &usize| {
                *other != position && related.iter().all(|known| !known.groups.contains(other))
            };
            let others = positions.iter().copied().filter(is_new).take(MOST_RELATED);
            let relation = Relation {
                groups: others.collect(),
                because: format!("in each, {}", hint.describe()),
            };
            if !relation.groups.is_empty() && related.len() < MOST_REASONS {
                related.push(relation);
            }
        }
    }
}

/// Gives the members at the positions `samples` their clues, and says how many there was time for.
fn trace(
    ways: &Ways,
    findings: &[Finding],
    members: &mut [Member],
    samples: &[usize],
    deadline: Deadline,
) -> Result<usize, Error> {
    let mut count = 0;
    for (way, runner) in ways.all().iter().enumerate() {
        let mut samples = samples.to_vec();
        samples.retain(|&it| members[it].tracing_way(ways) == Some(way));
        let evidence = |&sample: &usize, executor: &mut Executor<'_>| {
            let member = &members[sample];
            if runner.options().timeout.is_none() {
                executor.set_timeout(TRACE_LIMIT.max(20 * member.took));
            }
            executor.set_deadline(deadline.end(Duration::from_secs(1)));
            let input = findings[member.index].read().unwrap_or_default();
            for _ in 0..if member.is_unreliable {
                TRACE_ATTEMPTS
            } else {
                1
            } {
                match Dependences::trace(runner.program(), executor, &input)? {
                    // Where a smashed stack leads depends on the layout, which the probes change.
                    Some(run)
                        if run.smash.is_some()
                            || way == member.way && run.crash.place == member.crash.place =>
                    {
                        return Ok(Some(Evidence::of_run(&run)));
                    }
                    None if deadline.has_passed() => return Ok(None),
                    _ => {}
                }
            }
            Ok(Some(Evidence::default()))
        };
        let pool = Pool::new("Tracing", &samples, deadline);
        for (&sample, traced) in pool.on_executors(runner, &Probes::Flow, evidence)? {
            count += usize::from(traced.is_some());
            members[sample].evidence.add(traced.unwrap_or_default());
        }
    }
    Ok(count)
}

fn telling_frames<'a>(crash: &Crash, others: impl Iterator<Item = &'a Crash>) -> usize {
    /// Further out, callers vary within one bug too.
    const MOST: usize = 8;
    let first_difference =
        |other: &Crash| (1..MOST).find(|&frame| crash.stack.get(frame) != other.stack.get(frame));
    let twins = others.filter(|other| other.same_failure(crash));
    twins
        .filter_map(first_difference)
        .max()
        .map_or(0, |frame| frame + 1)
}

impl<'a> Member<'a> {
    fn new(ways: &Ways, index: usize, run: &'a Run) -> Option<Self> {
        let (Outcome::Crash(crash), None) = (&run.outcome, &run.refusal) else {
            return None;
        };
        let program = ways.get(run.way).program();
        let lines = crash.stack.iter().flat_map(|&it| program.frames(it));
        let lines = lines.filter(|it| !it.in_system_header());
        let evidence = Evidence::of_stack(program, crash);
        // The innermost frames of a recursion are whatever happened to be running.
        let top = match evidence.clues.is_empty() {
            true => lines.take(FRAMES_COMPARED).collect(),
            false => Vec::from_iter(crash.place.clone()),
        };
        Some(Self {
            sketch: &run.sketch,
            is_unreliable: run.is_unreliable,
            way: run.way,
            index,
            crash,
            took: run.took,
            top,
            evidence,
        })
    }

    /// Only the probes follow values. A crash with no place that they change, and that is therefore
    /// run under ptrace, may still show a smashed stack in the usual way.
    fn tracing_way(&self, ways: &Ways) -> Option<usize> {
        let usual = self.crash.place.is_none().then_some(0);
        let mut candidates = std::iter::once(self.way).chain(usual);
        candidates.find(|&way| ways.get(way).options().engine == Engine::Probe)
    }

    fn look(&self, frames: usize) -> (&FailureKind, &[SourceLine]) {
        (&self.crash.kind, &self.top[..frames.min(self.top.len())])
    }
}

/// The positions of the members that have each kind and top of the stack.
fn stacks(members: &[Member]) -> Vec<Vec<usize>> {
    let mut stacks: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (position, member) in members.iter().enumerate() {
        let alike = stacks.entry(member.look(FRAMES_COMPARED));
        alike.or_default().push(position);
    }
    stacks.into_values().collect()
}

/// The members to trace: one of each stack, then round by round the one least like those before.
fn samples(ways: &Ways, members: &[Member]) -> [Vec<usize>; 2] {
    let mut samples = Vec::new();
    for mut stack in stacks(members) {
        stack.retain(|&position| {
            let member = &members[position];
            member.evidence.clues.is_empty() && member.tracing_way(ways).is_some()
        });
        if stack.is_empty() {
            continue;
        }
        let (mut next, mut nearest) = (0, vec![u32::MAX; stack.len()]);
        for round in 0..MOST_TRACES {
            samples.push((round, stack[next]));
            let sketch = members[stack[next]].sketch;
            for (distance, &other) in nearest.iter_mut().zip(&stack) {
                *distance = sketch.distance(members[other].sketch).min(*distance);
            }
            next = (0..stack.len())
                .rev()
                .max_by_key(|&it| nearest[it])
                .unwrap_or(0);
            if nearest[next] == 0 {
                break;
            }
        }
    }
    samples.sort_unstable();
    let (first, further) = samples.split_at(samples.partition_point(|it| it.0 == 0));
    [first, further].map(|samples| samples.iter().map(|it| it.1).collect())
}

/// Joins members that share a clue, and gives those without any to their nearest like.
fn merge<'m, 'a>(members: &'m [Member<'a>]) -> Vec<Vec<&'m Member<'a>>> {
    let mut leaders: Vec<usize> = (0..members.len()).collect();
    let leader = |leaders: &[usize], position: usize| {
        let above = |&it: &usize| Some(leaders[it]).filter(|&above| above != it);
        std::iter::successors(Some(position), above)
            .last()
            .unwrap_or(position)
    };
    let mut join = |a: usize, b: usize| {
        let (a, b) = (leader(&leaders, a), leader(&leaders, b));
        leaders[a.max(b)] = a.min(b);
    };
    let mut holders = BTreeMap::new();
    for (position, member) in members.iter().enumerate() {
        for clue in &member.evidence.clues {
            join(position, *holders.entry(clue).or_insert(position));
        }
    }
    let mut smashed = BTreeMap::new();
    for (position, member) in members.iter().enumerate() {
        if let [Clue::Smashed(_)] = member.evidence.clues[..] {
            smashed.entry(member.sketch).or_insert(position);
        }
    }
    // A return into the middle of other code may garble a trace, but the path up to it is the same.
    for (position, member) in members.iter().enumerate() {
        if let [Clue::LastLine(_)] = member.evidence.clues[..]
            && let Some(&twin) = smashed.get(member.sketch)
        {
            join(position, twin);
        }
    }
    for stack in stacks(members) {
        let (blank, traced): (Vec<usize>, Vec<usize>) = stack
            .iter()
            .partition(|&&it| members[it].evidence.clues.is_empty());
        let mut first_with_path = BTreeMap::new();
        for &position in &blank {
            let member = &members[position];
            if let Some(&twin) = smashed.get(member.sketch).filter(|_| traced.is_empty()) {
                join(position, twin);
                continue;
            }
            if member.top.is_empty() {
                // Without a stack, only the very same path through the program is evidence.
                let twin = traced
                    .iter()
                    .find(|&&other| members[other].sketch == member.sketch);
                let first = *first_with_path.entry(member.sketch).or_insert(position);
                join(position, *twin.unwrap_or(&first));
                continue;
            }
            let nearest = traced.iter().min_by_key(|&&it| {
                let other = &members[it];
                let differs = other.crash.stack != member.crash.stack;
                (differs, other.sketch.distance(member.sketch))
            });
            join(position, *nearest.unwrap_or(&blank[0]));
        }
    }
    let mut sets: BTreeMap<usize, Vec<&Member>> = BTreeMap::new();
    for (position, member) in members.iter().enumerate() {
        let set = sets.entry(leader(&leaders, position));
        set.or_default().push(member);
    }
    sets.into_values().collect()
}

fn places<'a>(set: &[&Member<'a>]) -> BTreeSet<&'a SourceLine> {
    set.iter()
        .filter_map(|it| it.crash.place.as_ref())
        .collect()
}

fn describe(set: &[&Member], has_twin: bool) -> CrashGroup {
    let mut alike: BTreeMap<_, Vec<&Member>> = BTreeMap::new();
    let mut spans: BTreeMap<&Clue, BTreeSet<_>> = BTreeMap::new();
    for &member in set {
        alike.entry(member.look(2)).or_default().push(member);
        for clue in &member.evidence.clues {
            spans.entry(clue).or_default().insert(member.look(2));
        }
    }
    let mut sites: Vec<CrashSite> = (alike.into_values())
        .map(|mut members| {
            members.sort_by_key(|it| it.evidence.clues.is_empty());
            CrashSite {
                way: members[0].way,
                last_line: (members[0].evidence.last_line.clone())
                    .filter(|_| members[0].crash.place.is_none()),
                crash: members[0].crash.clone(),
                inputs: members.iter().map(|it| it.index).collect(),
            }
        })
        .collect();
    sites.sort_by_key(|site| usize::MAX - site.inputs.len());

    let mut spans: Vec<_> = spans.into_iter().collect();
    spans.sort_by_key(|it| usize::MAX - it.1.len());
    let (mut covered, mut merged_because) = (BTreeSet::new(), Vec::new());
    for (clue, looks) in spans.iter().filter(|it| it.1.len() > 1) {
        let reason = clue.describe();
        if !looks.is_subset(&covered) && !merged_because.contains(&reason) {
            covered.extend(looks);
            merged_because.push(reason);
        }
    }
    merged_because.truncate(MOST_REASONS);
    let own = spans.first().map(|it| it.0.describe());
    CrashGroup {
        apart_because: has_twin.then(|| own.unwrap_or("its kind or its callers differ".to_owned())),
        related: Vec::new(),
        distinguishing_frames: 0,
        sites,
        merged_because,
    }
}
