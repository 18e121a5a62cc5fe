//! Tests `experiment` beyond one machine: printed commands, and a one-node Slurm cluster on
//! loopback.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, getuid};

use crate::external::finds;
use crate::test_dir::{TestDir, line_of, wait_until};

fn matrix(repeats: u32, fe: &str) -> String {
    format!(
        "exp_name: test\nmode: multiple\ntarget_id: toy\noutput: \"it's 5%j\"\ntime: 20\n\
         repeat: {repeats}\nDA: {{name: AFLcem}}\nFE: {{name: {fe}}}\n"
    )
}

fn trials_of(dir: &TestDir, method: &str) -> serde_json::Value {
    let report = dir.succeeds("report \"it's 5%j\" --format json").json();
    let mut methods = report["methods"].as_array().unwrap().iter();
    methods.find(|row| row["method"] == method).unwrap()["trials"].clone()
}

#[test]
fn printed_commands_run_one_trial_each_in_any_order() {
    let dir = TestDir::with_target();
    dir.write("my config.yaml", &matrix(3, "Ochiai"));
    let experiment = "experiment 'my config.yaml' --execs 200";
    let printed = || {
        dir.succeeds(&format!("{experiment} --print_commands"))
            .stdout
    };
    let start = |line: &str| {
        let mut sh = Command::new("sh");
        sh.args(["-c", line]).current_dir("/").env_remove("CFLAGS");
        sh.env("RCABENCH_CACHE", dir.path("cache"));
        sh.stderr(Stdio::null()).spawn().unwrap()
    };
    let all = printed();
    let lines: Vec<&str> = all.lines().collect();
    assert_eq!(lines.len(), 3);
    for mut child in [start(lines[2]), start(lines[0])] {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(printed().trim_end(), lines[1]);

    let done = dir.files("it's 5%j/FE/Ochiai/AFLcem/toy/2");
    assert!(start(&all).wait().unwrap().success());
    assert_eq!(dir.files("it's 5%j/FE/Ochiai/AFLcem/toy/2"), done);
    assert_eq!(trials_of(&dir, "AFLcem+Ochiai"), 3);
    dir.ends(experiment, 0, &["none left to run"]);
    dir.ends(
        &format!("{experiment} --trial AFLcem/toy/3"),
        2,
        &["unknown trial"],
    );
}

/// A daemon that the test started, and that ends with the test.
struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

/// A Slurm cluster of munge, a controller and a node, with their own key, folders and ports.
struct Slurm<'a> {
    dir: &'a TestDir,
    daemons: Vec<Daemon>,
}

impl<'a> Slurm<'a> {
    fn start(dir: &'a TestDir) -> Self {
        let root = dir.path("slurm").display().to_string();
        let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [controller, node] = free.map(|listener| listener.local_addr().unwrap().port());
        let user = User::from_uid(getuid()).unwrap().unwrap().name;
        dir.write(
            "slurm/slurm.conf",
            &format!(
                "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\n\
                 SlurmctldPort={controller}\nSlurmdPort={node}\nSlurmUser={user}\nSlurmdUser={user}\n\
                 CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n\
                 AuthInfo=socket={root}/munge.socket\nStateSaveLocation={root}/state\n\
                 SlurmdSpoolDir={root}/spool\nSlurmctldPidFile={root}/slurmctld.pid\n\
                 SlurmdPidFile={root}/slurmd.pid\nMailProg=/bin/true\n\
                 ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\n\
                 SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n\
                 SlurmdParameters=config_overrides\nReturnToService=2\nMessageTimeout=60\n\
                 SchedulerParameters=batch_sched_delay=0,sched_interval=1\nMaxArraySize=2\n\
                 NodeName=node NodeAddr=127.0.0.1 NodeHostname=localhost CPUs=2\n\
                 PartitionName=all Nodes=node Default=YES State=UP\n"
            ),
        );
        dir.write("slurm/key", &format!("{root}{controller}{node}").repeat(4));
        fs::set_permissions(dir.path("slurm/key"), fs::Permissions::from_mode(0o600)).unwrap();
        for folder in ["slurm/state", "slurm/spool"] {
            fs::create_dir(dir.path(folder)).unwrap();
        }
        let mut slurm = Self {
            dir,
            daemons: Vec::new(),
        };
        let files = ["pid", "seed"].map(|kind| format!("--{kind}-file={root}/munge.{kind}"));
        let files = files.join(" ");
        slurm.launch(
            "munged",
            &format!("-F -f --socket={root}/munge.socket --key-file={root}/key {files}"),
        );
        wait_until("munge listens", || dir.has("slurm/munge.socket"));
        slurm.launch("slurmctld", "-D -i");
        slurm.launch("slurmd", "-D -N node");
        wait_until("the node is up", || {
            slurm.output_of("sinfo -h -o %T") == "idle"
        });
        slurm
    }

    fn launch(&mut self, name: &str, flags: &str) {
        let log = File::create(self.dir.path(&format!("slurm/{name}.log"))).unwrap();
        // Slurm listens on the address of the host's name, so the daemons get a name of their own.
        let mut command = self.command(match getuid().is_root() {
            true => "unshare --uts sh -c",
            false => "unshare --uts --map-current-user --keep-caps sh -c",
        });
        command.arg(format!(
            "hostname localhost && exec /usr/sbin/{name} {flags}"
        ));
        command.stdout(Stdio::null()).stderr(log);
        self.daemons.push(Daemon(command.spawn().unwrap()));
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).stdin(Stdio::null());
        command.env("SLURM_CONF", self.dir.path("slurm/slurm.conf"));
        command
    }

    fn output_of(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// Returns the local address of each TCP socket on which a daemon listens, as /proc writes it.
    fn addresses(&self) -> Vec<String> {
        let held = |daemon: &Daemon| fs::read_dir(format!("/proc/{}/fd", daemon.0.id())).unwrap();
        let links = self.daemons.iter().flat_map(held).flatten();
        let links: Vec<_> = links
            .filter_map(|entry| entry.path().read_link().ok())
            .collect();
        let tables = ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")));
        let tables: String = tables.into_iter().flatten().collect();
        let rows = tables
            .lines()
            .map(|row| row.split_whitespace().collect::<Vec<_>>());
        rows.filter(|columns| {
            columns[3] == "0A" && links.contains(&format!("socket:[{}]", columns[9]).into())
        })
        .map(|columns| columns[1].split(':').next().unwrap().to_owned())
        .collect()
    }
}

impl Drop for Slurm<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for name in ["slurm/slurmctld.log", "slurm/slurmd.log", "stderr"] {
                let log = fs::read_to_string(self.dir.path(name));
                eprintln!("{name}:\n{}", log.unwrap_or_default());
            }
            self.output_of("scancel --partition=all --signal=KILL --full");
        }
    }
}

#[test]
#[ignore = "needs Slurm and munge"]
fn a_matrix_runs_through_slurm_despite_kills() {
    let dir = TestDir::empty();
    let builds = dir.path("builds").display().to_string();
    dir.add_target(
        "toy",
        &format!("echo once >> {builds}; $CC -g -o program rcabench/toy.c"),
    );
    // It waits for as long as the file `hold` is there, and leaves its task's id in `held`.
    // The task is the parent of the runner's keeper.
    let at = |name| dir.path(name).display().to_string();
    let (hold, held) = (at("hold"), at("held"));
    let task = "cut -d' ' -f4 /proc/$PPID/stat";
    let waits = format!("while [ -e {hold} ]; do {task} >> {held}; sleep 0.1; done");
    let body = format!("{waits}; {}", finds(&[line_of("cause")]));
    dir.add_method("Held", "cli_version: 0.0.13", &body);
    let slurm = Slurm::start(&dir);
    assert_eq!(slurm.addresses(), ["0100007F"; 2]);

    let experiment = "experiment e.yaml --backend slurm --methods-dir methods --execs 200";
    let conf = at("slurm/slurm.conf");
    let variables = [("SLURM_CONF", &*conf), ("SBATCH_ERROR", "/dev/null")];
    let start = || dir.start_with(experiment, &variables);
    let hold_tasks = |repeats| {
        dir.write("e.yaml", &matrix(repeats, "[Ochiai, Held]"));
        dir.write("hold", "");
        dir.write("held", "");
        let running = start();
        wait_until("a task is held", || dir.read("held").contains('\n'));
        running
    };

    // Three trials take two arrays. One task is killed in its second extraction.
    let running = hold_tasks(3);
    let task = dir.read("held").lines().next().unwrap().parse().unwrap();
    kill(Pid::from_raw(task), Signal::SIGKILL).unwrap();
    fs::remove_file(&hold).unwrap();
    let ended = dir.finish(running);
    assert_eq!(ended.status, Some(0), "{}", ended.stderr);
    assert_eq!(ended.stderr.matches("is run again").count(), 1);
    assert!(ended.stderr.contains("[3/3]") && ended.stdout.contains("AFLcem+Held"));
    let logs = dir.files("it's 5%j/.slurm");
    let is_done = |log: &&Vec<u8>| log.ends_with(b": done\n");
    assert_eq!(logs.values().filter(is_done).count(), 3);
    let first = dir.files("it's 5%j/DA/AFLcem/toy/0");

    // Ctrl-C cancels the task, which records no failure.
    let running = hold_tasks(4);
    running.signal(Signal::SIGINT);
    assert_eq!(dir.finish(running).status, Some(130));
    wait_until("the queue is empty", || {
        slurm.output_of("squeue -h").is_empty()
    });
    assert!(!dir.has("it's 5%j/FE/Held/AFLcem/toy/3/20/failure.json"));

    // A task outlives a killed command, and the next waits for it.
    drop(hold_tasks(4));
    let running = start();
    wait_until("it waits", || {
        dir.read("stderr").contains("an earlier command")
    });
    fs::remove_file(&hold).unwrap();
    let ended = dir.finish(running);
    assert!(ended.status == Some(0) && ended.stderr.contains("none left to run"));

    assert_eq!(dir.files("it's 5%j/DA/AFLcem/toy/0"), first);
    for method in ["AFLcem+Ochiai", "AFLcem+Held", "Stack"] {
        assert_eq!(trials_of(&dir, method), 4);
    }
    assert_eq!(dir.read("builds"), "once\n");
}
