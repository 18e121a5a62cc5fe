//! Sorts the crashes of a triage into one group for each root cause.
//!
//! Crashes are first bucketed by the top of their stacks. A sample of each bucket is then traced,
//! and crashes whose traces share a clue are merged, whatever their stacks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::group_by;
use super::reproduce::{FindingRun, ReproducedFindings};
use crate::base::pool::{Deadline, Pool};
use crate::diagnosis::{CauseEvidence, Clue};
use crate::engine::exec::{Engine, Error, Executor};
use crate::failure::{Crash, FailureKind};
use crate::program::SourceLine;
use crate::trace::{Recording, Trace, TraceSettings};

/// Triage records fewer trace words than the Causal method, since each worker holds a whole graph.
const TRACE_SETTINGS: TraceSettings = TraceSettings::dependences(12 << 20);
/// How many of the user's frames make two untraced crashes alike.
const FRAMES_COMPARED: usize = 3;
/// How many inputs of one bucket are traced. The others join the one with the nearest coverage.
const MAX_TRACES: usize = 256;
/// How often an unreliable input is traced in the hope of a crash. An executor may repeat it too.
const TRACE_ATTEMPTS: usize = 4;
const MAX_REASONS: usize = 3;
/// How many groups one relation lists.
const MAX_RELATED: usize = 100;
/// The shortest timeout of a traced run, which the probes slow down several times.
const MIN_TRACE_TIMEOUT: Duration = Duration::from_secs(5);

/// The inputs of one root cause.
pub struct CrashGroup {
    /// The ways in which its inputs crash, the one with the most inputs first.
    pub sites: Vec<CrashSite>,
    /// Why crashes that differ in kind or stack were merged into this group.
    pub merged_because: Vec<String>,
    /// What sets the group apart, if another group crashes at one of its lines.
    pub apart_because: Option<String>,
    pub related: Vec<Relation>,
    /// How many stack frames distinguish its first site from other groups' crashes at that line.
    pub distinguishing_frames: usize,
}

/// Something that a group has in common with others, which does not prove one cause.
#[derive(Clone, Serialize)]
pub struct Relation {
    /// The numbers of the other groups, which count from 1.
    pub groups: Vec<usize>,
    pub because: String,
}

/// The inputs of one group whose crashes agree in kind, line and caller.
pub struct CrashSite {
    pub crash: Crash,
    /// The index of the runner that ran the first input, whose crash is `crash`.
    pub config: usize,
    /// The last line that the first input ran, if it was traced and its crash has no place.
    pub last_line: Option<SourceLine>,
    /// The indices of the findings. The best examples come first: traced, reliable and short.
    pub inputs: Vec<usize>,
}

/// A crashing finding, with what is known of its cause.
struct GroupMember<'a> {
    index: usize,
    crash: &'a Crash,
    run: &'a FindingRun,
    /// The innermost few frames in the user's code, by which crashes are bucketed.
    top: Vec<SourceLine>,
    evidence: CauseEvidence,
}

impl CrashGroup {
    pub fn inputs(&self) -> impl Iterator<Item = usize> {
        (self.sites.iter()).flat_map(|site| site.inputs.iter().copied())
    }
}

/// Returns the groups, the largest first, and whether time ran out with some bucket untraced.
pub fn group_crashes(
    reproduction: &ReproducedFindings,
    deadline: Deadline<'_>,
) -> Result<(Vec<CrashGroup>, bool), Error> {
    group_findings(reproduction, 0..reproduction.runs.len(), deadline)
}

/// Works as [`group_crashes`] does, on only the findings with these `indices`.
pub fn group_findings(
    reproduction: &ReproducedFindings,
    indices: impl Iterator<Item = usize>,
    deadline: Deadline<'_>,
) -> Result<(Vec<CrashGroup>, bool), Error> {
    let findings = &reproduction.findings.inputs;
    let member = |index| GroupMember::new(reproduction, index);
    let mut members: Vec<_> = indices.filter_map(member).collect();
    members.sort_by_key(|member| (member.run.is_unreliable, findings[member.index].length));

    let [first, further] = samples(reproduction, &members);
    let is_partial = trace(reproduction, &mut members, &first, deadline)? < first.len();
    trace(reproduction, &mut members, &further, deadline.share(0.7))?;

    let mut sets = merge(&members);
    let first_index = |set: &[&GroupMember]| set.iter().map(|member| member.index).min();
    sets.sort_by_key(|set| (Reverse(set.len()), first_index(set)));
    let crashing_at = group_by(sets.iter().flat_map(|set| places(set)), |&place| place);
    let group = |set: &Vec<&GroupMember>| {
        let shares_a_line = places(set).iter().any(|place| crashing_at[place].len() > 1);
        let mut group = describe(set, shares_a_line);
        let others = (sets.iter()).filter(|other| shares_a_line && other[0].index != set[0].index);
        let others = others.flatten().map(|other| other.crash);
        group.distinguishing_frames = distinguishing_frames(&group.sites[0].crash, others);
        group
    };
    let mut groups: Vec<CrashGroup> = sets.iter().map(group).collect();
    relate(&mut groups, &sets);
    Ok((groups, is_partial))
}

/// Records in each group which others share a hint with it.
fn relate(groups: &mut [CrashGroup], sets: &[Vec<&GroupMember>]) {
    let mut sharing: BTreeMap<&Clue, BTreeSet<usize>> = BTreeMap::new();
    for (set, number) in sets.iter().zip(1..) {
        for hint in set.iter().flat_map(|member| &member.evidence.hints) {
            sharing.entry(hint).or_default().insert(number);
        }
    }
    for (hint, numbers) in sharing {
        for &number in &numbers {
            let related = &mut groups[number - 1].related;
            let is_new = |other: &usize| {
                *other != number && related.iter().all(|known| !known.groups.contains(other))
            };
            let groups = Vec::from_iter(numbers.iter().copied().filter(is_new).take(MAX_RELATED));
            if !groups.is_empty() && related.len() < MAX_REASONS {
                let because = format!("in each, {}", hint.describe());
                related.push(Relation { groups, because });
            }
        }
    }
}

/// Traces the `members` at the indices `samples`, and returns how many there was time for.
fn trace(
    reproduction: &ReproducedFindings,
    members: &mut [GroupMember],
    samples: &[usize],
    deadline: Deadline<'_>,
) -> Result<usize, Error> {
    let mut count = 0;
    for (config, runner) in reproduction.runners.iter().enumerate() {
        let mut samples = samples.to_vec();
        samples.retain(|&sample| members[sample].tracing_config(reproduction) == Some(config));
        let evidence = |&sample: &usize, executor: &mut Executor<'_>| {
            let member = &members[sample];
            if runner.options().timeout.is_none() {
                executor.set_timeout(MIN_TRACE_TIMEOUT.max(20 * member.run.took));
            }
            executor.set_deadline(deadline.end(Duration::from_secs(1)));
            let input = reproduction.read(member.index).unwrap_or_default();
            let repeats = member.run.is_unreliable.then_some(TRACE_ATTEMPTS);
            let is_same_crash = |trace: &Trace| {
                let place = trace.outcome.crash().map(|crash| &crash.place);
                config == member.run.config && place == Some(&member.crash.place)
            };
            for _ in 0..repeats.unwrap_or(1) {
                match trace_failure(executor, &input)? {
                    // Where a smashed stack crashes depends on the layout, which the probes change.
                    Some(trace) if trace.end.smash.is_some() || is_same_crash(&trace) => {
                        return Ok(Some(CauseEvidence::from_trace(&trace)));
                    }
                    None if deadline.has_passed() => return Ok(None),
                    _ => {}
                }
            }
            Ok(Some(CauseEvidence::default()))
        };
        let pool = Pool::new("Tracing", &samples, deadline);
        for (&sample, traced) in pool.on_executors(runner, &TRACE_SETTINGS.probes(), evidence)? {
            count += usize::from(traced.is_some());
            members[sample].evidence.add(traced.unwrap_or_default());
        }
    }
    Ok(count)
}

/// Traces a run that crashes. One that has smashed its stack counts even if it passes.
fn trace_failure(executor: &mut Executor<'_>, input: &[u8]) -> Result<Option<Trace>, Error> {
    let recording = Recording::new(executor, input, TRACE_SETTINGS)?;
    let is_conclusive = recording.outcome.is_conclusive();
    // The closure says never to cancel. An end node of 0 means that none of the user's code ran.
    let trace = is_conclusive.then(|| recording.into_trace(|| false));
    let has_failed = |trace: &Trace| trace.outcome.crash().is_some() || trace.end.smash.is_some();
    Ok((trace.flatten()).filter(|trace| trace.end.node != 0 && has_failed(trace)))
}

/// Counts the frames that it takes to distinguish `crash` from the `others` at its place.
fn distinguishing_frames<'a>(crash: &Crash, others: impl Iterator<Item = &'a Crash>) -> usize {
    /// The limit on the frames compared. Further out, callers vary within one bug too.
    const MAX_FRAMES: usize = 8;
    let first_difference = |other: &Crash| {
        (1..MAX_FRAMES).find(|&frame| crash.stack.get(frame) != other.stack.get(frame))
    };
    let same_place = others.filter(|other| other.same_failure(crash));
    let deepest = same_place.filter_map(first_difference).max();
    deepest.map_or(0, |frame| frame + 1)
}

impl<'a> GroupMember<'a> {
    /// Returns `None` unless the finding crashed and was not skipped.
    fn new(reproduction: &'a ReproducedFindings, index: usize) -> Option<Self> {
        let run = reproduction.runs[index].as_ref()?;
        let crash = run.outcome.crash().filter(|_| run.skip_reason.is_none())?;
        let program = reproduction.runner_of(index).program();
        let lines = crash.lines(program).filter(|line| !line.in_system_header());
        let evidence = CauseEvidence::from_stack(program, crash);
        // The innermost frames of a recursion are whatever happened to be running.
        // A loop or a pair of accesses is one bug, whoever calls it.
        let top =
            match evidence.clues.is_empty() && !crash.kind.is_runaway() && crash.race.is_none() {
                true => lines.take(FRAMES_COMPARED).collect(),
                false => Vec::from_iter(crash.place.iter().chain(crash.racing_place()).cloned()),
            };
        Some(Self {
            index,
            crash,
            run,
            top,
            evidence,
        })
    }

    /// Chooses a runner with the probe engine, since ptrace records no data flow. A crash that
    /// needs ptrace but has no source line may still show a smashed stack under the default runner.
    fn tracing_config(&self, reproduction: &ReproducedFindings) -> Option<usize> {
        // Clues are about crashes. Any other failure is grouped by its stack.
        self.crash.kind.is_crash().then_some(())?;
        let usual = self.crash.place.is_none().then_some(0);
        let mut candidates = std::iter::once(self.run.config).chain(usual);
        candidates.find(|&config| reproduction.runners[config].options().engine == Engine::Probe)
    }

    fn bucket_key(&self, frames: usize) -> (&FailureKind, &[SourceLine]) {
        (&self.crash.kind, &self.top[..frames.min(self.top.len())])
    }
}

/// Returns the positions of the members that share each kind and top of the stack.
fn buckets(members: &[GroupMember]) -> Vec<Vec<usize>> {
    let key = |&position: &usize| members[position].bucket_key(FRAMES_COMPARED);
    group_by(0..members.len(), key).into_values().collect()
}

/// Chooses the members to trace: first one of each bucket, and then, round-robin, further ones by
/// farthest-point sampling on their coverage.
fn samples(reproduction: &ReproducedFindings, members: &[GroupMember]) -> [Vec<usize>; 2] {
    let mut samples = Vec::new();
    for mut bucket in buckets(members) {
        bucket.retain(|&position| {
            let member = &members[position];
            member.evidence.clues.is_empty() && member.tracing_config(reproduction).is_some()
        });
        if bucket.is_empty() {
            continue;
        }
        let (mut next, mut nearest) = (0, vec![u32::MAX; bucket.len()]);
        for round in 0..MAX_TRACES {
            samples.push((round, bucket[next]));
            let sketch = &members[bucket[next]].run.sketch;
            for (distance, &other) in nearest.iter_mut().zip(&bucket) {
                *distance = sketch.distance(&members[other].run.sketch).min(*distance);
            }
            let farthest = (0..bucket.len()).rev().max_by_key(|&other| nearest[other]);
            next = farthest.unwrap_or(0);
            if nearest[next] == 0 {
                break;
            }
        }
    }
    samples.sort_unstable();
    let (first, further) = samples.split_at(samples.partition_point(|&(round, _)| round == 0));
    [first, further].map(|part| part.iter().map(|&(_, position)| position).collect())
}

/// Joins the members that share a clue, and puts each one without clues with its nearest match.
fn merge<'m, 'a>(members: &'m [GroupMember<'a>]) -> Vec<Vec<&'m GroupMember<'a>>> {
    // This is a union-find, in which each set's root is its first member.
    let mut parents: Vec<usize> = (0..members.len()).collect();
    let root = |parents: &[usize], mut position: usize| {
        while parents[position] != position {
            position = parents[position];
        }
        position
    };
    let mut join = |a: usize, b: usize| {
        let (a, b) = (root(&parents, a), root(&parents, b));
        parents[a.max(b)] = a.min(b);
    };
    // These map each clue, and the coverage of each smashed stack, to its first member.
    let (mut holders, mut smashed) = (BTreeMap::new(), BTreeMap::new());
    for (position, member) in members.iter().enumerate() {
        for clue in &member.evidence.clues {
            join(position, *holders.entry(clue).or_insert(position));
        }
        if let [Clue::Smashed(_)] = member.evidence.clues[..] {
            smashed.entry(&member.run.sketch).or_insert(position);
        }
    }
    // A wild return may garble a trace, so join it to a known smash with the same coverage.
    for (position, member) in members.iter().enumerate() {
        if let [Clue::LastLine(_)] = member.evidence.clues[..]
            && let Some(&same_path) = smashed.get(&member.run.sketch)
        {
            join(position, same_path);
        }
    }
    for bucket in buckets(members) {
        let (without_clues, traced): (Vec<usize>, Vec<usize>) =
            (bucket.iter()).partition(|&&position| members[position].evidence.clues.is_empty());
        let mut first_with_path = BTreeMap::new();
        for &position in &without_clues {
            let (member, sketch) = (&members[position], &members[position].run.sketch);
            let distance = |&&other: &&usize| {
                let differs = members[other].crash.stack != member.crash.stack;
                (differs, members[other].run.sketch.distance(sketch))
            };
            let partner = match smashed.get(sketch) {
                Some(same_path) if traced.is_empty() => same_path,
                // Without a stack, only the very same path through the program is evidence.
                _ if member.top.is_empty() && member.crash.kind.is_crash() => (traced.iter())
                    .find(|&&other| members[other].run.sketch == *sketch)
                    .unwrap_or(first_with_path.entry(sketch).or_insert(position)),
                _ => (traced.iter().min_by_key(distance)).unwrap_or(&without_clues[0]),
            };
            join(position, *partner);
        }
    }
    let sets = group_by(0..members.len(), |&position| root(&parents, position));
    let in_set = |set: Vec<usize>| set.into_iter().map(|position| &members[position]).collect();
    sets.into_values().map(in_set).collect()
}

fn places<'a>(set: &[&GroupMember<'a>]) -> BTreeSet<&'a SourceLine> {
    BTreeSet::from_iter(set.iter().filter_map(|member| member.crash.place.as_ref()))
}

/// Builds one merged set's group, apart from relations. A site's key has 2 frames: line and caller.
fn describe(set: &[&GroupMember], shares_a_line: bool) -> CrashGroup {
    let alike = group_by(set.iter().copied(), |member| member.bucket_key(2));
    let mut spans: BTreeMap<&Clue, BTreeSet<_>> = BTreeMap::new();
    for &member in set {
        for clue in &member.evidence.clues {
            spans.entry(clue).or_default().insert(member.bucket_key(2));
        }
    }
    let site = |mut members: Vec<&GroupMember>| {
        members.sort_by_key(|member| member.evidence.clues.is_empty());
        let first = members[0];
        CrashSite {
            config: first.run.config,
            last_line: (first.evidence.last_line.clone()).filter(|_| first.crash.place.is_none()),
            crash: first.crash.clone(),
            inputs: members.iter().map(|member| member.index).collect(),
        }
    };
    let mut sites: Vec<CrashSite> = alike.into_values().map(site).collect();
    sites.sort_by_key(|site| Reverse(site.inputs.len()));

    // A clue is a reason for the merge if it covers sites that the reasons before it do not.
    let mut spans: Vec<_> = spans.into_iter().collect();
    spans.sort_by_key(|(_, keys)| Reverse(keys.len()));
    let (mut covered, mut merged_because) = (BTreeSet::new(), Vec::new());
    for (clue, keys) in spans.iter().filter(|(_, keys)| keys.len() > 1) {
        let reason = clue.describe();
        if !keys.is_subset(&covered) && !merged_because.contains(&reason) {
            covered.extend(keys);
            merged_because.push(reason);
        }
    }
    merged_because.truncate(MAX_REASONS);
    let own = spans.first().map(|(clue, _)| clue.describe());
    CrashGroup {
        apart_because: shares_a_line
            .then(|| own.unwrap_or("its kind or its callers differ".to_owned())),
        related: Vec::new(),
        distinguishing_frames: 0,
        sites,
        merged_because,
    }
}
