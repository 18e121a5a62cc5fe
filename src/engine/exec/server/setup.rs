//! Starts the program with the runtime preloaded, and writes the runtime's settings to the control
//! block.

use std::ffi::OsString;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::process::Child;

use super::output::OutputStreams;
use super::plan::LoadPlan;
use super::protocol::{self as wire, Control, frame};
use super::shared::SharedMemory;
use super::snapshot_point::{self, SnapshotPoint};
use crate::engine::exec::process::confine::ChildSetup;
use crate::engine::exec::process::harness::LIBFUZZER_DRIVER;
use crate::engine::exec::process::launch::{Launcher, SurvivedFault};
use crate::engine::exec::process::memory_file::Capture;
use crate::engine::exec::process::sanitizers::SignalOwner;
use crate::engine::exec::process::scratch::Scratch;
use crate::engine::exec::{Context, Error, Harness};
use crate::engine::probe::Probes;
use crate::failure::Crash;
use crate::program::{Address, Program};

/// What a server is started with.
#[derive(Clone, Copy)]
pub struct ServerSetup<'a> {
    pub launcher: &'a Launcher,
    pub program: &'a Program,
    pub snapshots: bool,
    /// Whether AddressSanitizer maps its heap before the server starts, not in every run.
    pub warm: bool,
    /// Where to start the server, if not at the first use of the input.
    pub late: Option<&'a SnapshotPoint>,
    /// How many of the user's frames a crash records.
    pub depth: usize,
    /// Where standard output goes, unless a rule needs it. It is discarded if this is `None`.
    pub output: Option<&'a Capture>,
}

impl ServerSetup<'_> {
    /// Creates a scratch folder with the input that the program starts up on.
    pub(super) fn scratch(&self) -> Result<Scratch, Error> {
        let reference = (self.late).map(|point| snapshot_point::reference(*point.lengths.end()));
        self.launcher.scratch(&reference.unwrap_or_default())
    }

    pub(super) fn spawn(
        &self,
        plan: &LoadPlan,
        shared: &SharedMemory,
        scratch: &Scratch,
        streams: Option<&OutputStreams>,
    ) -> Result<Child, Error> {
        self.describe(plan, scratch, shared.control())?;
        let mut command = self.launcher.command(scratch, SignalOwner::Engine)?;
        // Only libgcc's unwinder can be led through the copies, so it must come before any other.
        let unwinder = if self.launcher.has_other_unwinder {
            " libgcc_s.so.1"
        } else {
            ""
        };
        let mut preload = OsString::from(format!("/proc/self/fd/{}{unwinder}:", wire::RUNTIME_FD));
        preload.push(self.launcher.preloaded_libraries());
        // Resolve symbols at start-up, since lazy binding would be repeated in every run.
        command.env("LD_PRELOAD", preload).env("LD_BIND_NOW", "1");
        if let Some(output) = self.output {
            command.stdout(output.stdio()?);
        }
        if let Some(streams) = streams {
            streams.attach(&mut command)?;
        }
        let setup = ChildSetup {
            descriptors: vec![
                (plan.file.as_raw_fd(), wire::PLAN_FD),
                (shared.file.as_raw_fd(), wire::SHARED_FD),
                (plan.runtime.as_raw_fd(), wire::RUNTIME_FD),
            ],
            is_forced: matches!(plan.probes, Probes::Force(_)),
            ..ChildSetup::default()
        };
        self.launcher.spawn(command, scratch, setup)
    }

    fn describe(&self, plan: &LoadPlan, scratch: &Scratch, control: &Control) -> Result<(), Error> {
        let input = scratch.input_metadata().context("look at the input file")?;
        control.set_guards();
        control.snapshots.set(self.snapshots.into());
        control.warm.set(self.warm.into());
        if let Some(point) = self.late {
            point.describe(self.program, control);
        }
        describe_entries(self.launcher, self.program, control);
        let ends_at_fault = self.launcher.survived_fault == SurvivedFault::EndsRun;
        control.ends_at_fault.set(ends_at_fault.into());
        let serves_before_main = self.launcher.serves_before_main;
        control.serves_before_main.set(serves_before_main.into());
        describe_watch(self.launcher, control);
        let min_depth = match plan.probes {
            Probes::Focus(_) => Crash::WITH_CALLER,
            _ => 1,
        };
        control.depth.set(self.depth.max(min_depth) as u64);
        control.data_size.set(plan.layout.size as u64);
        control.stream_at.set(plan.layout.stream.start as u64);
        control.stream_size.set(plan.layout.stream.len() as u64);
        control.input_device.set(input.dev());
        control.input_inode.set(input.ino());
        Ok(())
    }
}

/// Tells the runtime which failures other than crashes to look for.
fn describe_watch(launcher: &Launcher, control: &Control) {
    let watch = &launcher.watch;
    let flags = [
        (wire::WATCH_LIMITS, watch.hang_after.is_some()),
        (wire::WATCH_RESULT, !launcher.command.fail_if.is_empty()),
        (wire::WATCH_TARGET_EXIT, watch.target_exit),
        (wire::WATCH_INPUT_WRITE, watch.input_writes),
        (wire::WATCH_LEAKS, watch.leaks),
    ];
    control.watches.set(
        flags
            .iter()
            .map(|&(flag, is_set)| flag * u64::from(is_set))
            .sum(),
    );
    control.repeats.set(watch.repeats.max(1).into());
    control
        .wanted_loop
        .set(launcher.cutoff.wanted_loop.unwrap_or(0));
}

/// Tells the runtime what to call instead of main, and where to stop a panic.
fn describe_entries(launcher: &Launcher, program: &Program, control: &Control) {
    let encode = |address: Option<Address>| address.map_or(0, |address| frame(program, address));
    if launcher.options.harness == Harness::Libfuzzer {
        let elf = &program.modules()[0].elf;
        let function = |name| {
            let offset = elf.function_named(name);
            encode(offset.map(|offset| Address { module: 0, offset }))
        };
        // A program's own main may set up what the target needs, and then call the driver.
        let main = elf
            .function_named("main")
            .map(|offset| Address { module: 0, offset });
        let has_own_main = main.is_some_and(|main| program.locate(main).is_some());
        let driver = [function(LIBFUZZER_DRIVER), function("LLVMFuzzerRunDriver")];
        match driver
            .into_iter()
            .find(|&frame| frame != 0)
            .filter(|_| has_own_main)
        {
            Some(driver) => control.fuzz_driver.set(driver),
            None => control.fuzz_target.set(function("LLVMFuzzerTestOneInput")),
        }
        (control.fuzz_initialize).set(function("LLVMFuzzerInitialize"));
    }
    let panic_entry = program.panic_entry().filter(|_| launcher.stops_panics);
    control.panic_entry.set(encode(panic_entry));
}
