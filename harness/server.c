/* The server, which takes turns with rcabench and runs each input in a child.
 *
 * The server is the program, stopped for good. It always has one child, which waits for its turn
 * and then carries on from where the server stopped. A child that can restore itself reports its
 * own runs; otherwise it exits, and the server reports for it and forks the next.
 *
 * The server never writes to the program's memory: its children read pristine pages from it. */
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "runtime.h"

/* In the saved floating-point state, bytes 464 on hold a magic number and the size of the whole
 * (arch/x86 sigcontext.h). */
enum { SOFTWARE_AT = 464, XSTATE_MAGIC = 0x46505853 };

PERSISTENT static ucontext_t start_context;
PERSISTENT static char start_vectors[16 << 10] __attribute__((aligned(64)));
static char own_stack[64 << 10] __attribute__((aligned(16)));
PERSISTENT static long runner; /* The child that runs inputs, as opposed to one that the program forks. */
PERSISTENT static bool can_restore;
static volatile bool is_running;
static bool restoring, stopped_in_runtime;
static int flushing;

INTEGER_ONLY static void hand_over(void) {
  __atomic_store_n(&control->turn, TURN_RCABENCH, __ATOMIC_RELEASE);
  SYS(futex, &control->turn, FUTEX_WAKE, INT_MAX);
}

INTEGER_ONLY static void await_turn(void) {
  uint32_t turn;
  while ((turn = __atomic_load_n(&control->turn, __ATOMIC_ACQUIRE)) != TURN_PROGRAM)
    SYS(futex, &control->turn, FUTEX_WAIT, turn);
}

INTEGER_ONLY void stream_prepare(void) {
  probe_data->cursor = (char *)probe_data + settings.stream_at;
  probe_data->limit = probe_data->cursor + settings.stream_size;
}

INTEGER_ONLY static void post(enum event event) {
  control->event = event;
  control->stream_bytes = probe_data->cursor - ((char *)probe_data + settings.stream_at);
  stream_prepare();
  hand_over();
}

INTEGER_ONLY __attribute__((no_caller_saved_registers, force_align_arg_pointer))
void stream_flush(void) {
  /* A signal handler of the program's would write to the stream while it is being read. */
  uint64_t all = -1, mask;
  SYS(rt_sigprocmask, SIG_SETMASK, &all, &mask, 8);
  while (__atomic_exchange_n(&flushing, 1, __ATOMIC_ACQUIRE)) SYS(sched_yield, 0);
  if (probe_data->cursor >= probe_data->limit) {
    post(EVENT_STREAM);
    await_turn();
  }
  __atomic_store_n(&flushing, 0, __ATOMIC_RELEASE);
  SYS(rt_sigprocmask, SIG_SETMASK, &mask, 0, 8);
}

void fail(const char *what, long error) {
  size_t n = 0;
  for (; what[n]; n++) control->text[n] = what[n];
  control->text[n] = 0;
  control->status = -error;
  control->ending = EVENT_FAILED;
  if (!runner) {
    control->event = EVENT_FAILED;
    hand_over();
  }
  for (;;) SYS(exit_group, 1);
}

long must(long result, const char *what) {
  if (result < 0 && result > -4096) fail(what, result);
  return result;
}

static NORETURN void begin_run(void) {
  descriptors_rewind();
  target_input = (struct range){0};
  await_turn();
  ucontext_t context;
  memcpy(&context, &start_context, CONTEXT_SIZE);
  if (settings.late_point) late_fill(&context);
  is_running = true;
  resume_context(&context);
}

static void restore_and_run(void) {
  /* Restoring can fault if the run has overwritten the state that it works from. */
  if (restoring) SYS(exit_group, 0);
  restoring = true;
  if (!snapshot_restore()) SYS(exit_group, 0);
  restoring = false;
  crash_reset();
  rounds_reset();
  flushing = 0;
  control->ending = 0;
  post(EVENT_ENDED);
  begin_run();
}

/* Kills a process that the program forked with the signal that its fault would have raised, since
 * its parent must see that death. */
static NORETURN void die_as_reported(void) {
  const struct action by_default = {0};
  const uint64_t none = 0;
  int signal = control->fault == FAULT_SIGNAL || control->fault == FAULT_STACK_OVERFLOW ? control->detail : SIGABRT;
  SYS(rt_sigaction, signal, &by_default, 0, 8);
  SYS(rt_sigprocmask, SIG_SETMASK, &none, 0, 8);
  SEND_SIGNAL(SYS(getpid, 0), signal);
  for (;;) SYS(exit_group, 1);
}

/* Ends the run with `event`, and with a `status` as wait(2) gives it. */
void end_run(enum event event, long status) {
  is_running = false;
  const bool in_child = runner && !can_restore && SYS(getpid, 0) != runner;
  if (in_child) control->notes |= NOTE_IN_CHILD;
  /* A child that we cut short has no fault for its parent to survive. */
  if (in_child && !settings.ends_at_fault && control->fault != FAULT_LOOP) die_as_reported();
  control->status = status;
  control->ending = event;
  /* The runner leads our group, whose id cannot pass to another while we are in it. */
  if (in_child && SYS(getpgid, 0) == runner) SEND_SIGNAL(runner, SIGKILL);
  if (can_restore && event == EVENT_ENDED && !stopped_in_runtime)
    call_on_stack(restore_and_run, own_stack + sizeof own_stack);
  for (;;) SYS(exit_group, WEXITSTATUS(status));
}

/* Returns the signal as which the server passes STOP_SIGNAL on. Under snapshots, no program can
 * block or handle SIGSYS. */
static int passed_stop_signal(void) { return settings.snapshots ? SIGSYS : STOP_SIGNAL; }

bool is_stop_request(int signal, const siginfo_t *info) {
  return signal == passed_stop_signal() && info->si_code == SI_USER && info->si_pid == SYS(getppid, 0);
}

/* Returns whether a stop request is for the present run. Its own may have ended meanwhile. */
bool accept_stop(const ucontext_t *context) {
  if (!is_running || !control->is_stopping) return false;
  /* What the runtime was in the middle of cannot be undone. */
  const uintptr_t ip = context->uc_mcontext.gregs[REG_RIP];
  stopped_in_runtime = range_contains(runtime_image(), (struct range){ip, ip + 1});
  return true;
}

static NORETURN void become_child(long server, const struct action *on_sigchld) {
  SYS(prctl, PR_SET_PDEATHSIG, SIGKILL);
  if (SYS(getppid, 0) != server) SYS(exit_group, 1);
  SYS(setpgid, 0, 0);
  runner = SYS(getpid, 0);
  crash_reset();
  descriptors_reset_shared();
  SYS(rt_sigaction, SIGCHLD, on_sigchld, 0, 8);
  can_restore = settings.snapshots;
  if (can_restore) pages_attach(server);
  snapshot_protect(can_restore);
  begin_run();
}

static const uint64_t ending_signals = SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGHUP);

/* Waits for the child to end (SIGCHLD), or to be told to end it (SIGTERM) or both of us (SIGHUP). */
static int await_signal(long child) {
  const uint64_t awaited = ending_signals | SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(STOP_SIGNAL);
  for (;;) {
    siginfo_t sent = {0}, ended = {0};
    long signal = SYS(rt_sigtimedwait, &awaited, &sent, 0, 8);
    if (signal == SIGCHLD) {
      SYS(waitid, P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT);
      if (ended.si_pid) return signal;
    } else if (signal > 0 && sent.si_pid == child) {
      /* The program asked for its id before the server started, and means itself. */
      SEND_SIGNAL(child, signal);
    } else if (signal == STOP_SIGNAL) {
      if (control->is_stopping) SEND_SIGNAL(child, passed_stop_signal());
    } else if (signal > 0) {
      return signal;
    }
  }
}

/* Waits for our turn, since one thread can end a run while rcabench is still reading what another
 * has streamed. Returns SIGCHLD then, or an ending signal that came first. */
static int await_own_turn(void) {
  const struct timespec moment = {0, 1000000};
  while (__atomic_load_n(&control->turn, __ATOMIC_ACQUIRE) == TURN_RCABENCH) {
    long signal = SYS(rt_sigtimedwait, &ending_signals, 0, &moment, 8);
    if (signal > 0) return signal;
  }
  return SIGCHLD;
}

/* Kills the processes that the program left behind. They become our children even if they left its
 * group. */
static void end_orphans(void) {
  for (long found; (found = SYS(wait4, -1, 0, WNOHANG | __WALL)) >= 0;) {
    char list[16] = {0};
    long orphan = 0;
    if (found) continue;
    long file = SYS(open, "/proc/thread-self/children", O_RDONLY);
    SYS(read, file, list, sizeof list - 1);
    SYS(close, file);
    for (const char *digit = list; *digit >= '0' && *digit <= '9'; digit++) orphan = orphan * 10 + *digit - '0';
    if (!orphan || SEND_SIGNAL(orphan, SIGKILL) < 0) return;
    SYS(wait4, orphan, 0, __WALL);
  }
}

static void supervise(long child) {
  int signal = await_signal(child), status = 0;
  /* Until it is reaped, the child's id cannot pass to another process or group. */
  SEND_SIGNAL(child, SIGKILL);
  SEND_SIGNAL(-child, SIGKILL);
  SYS(wait4, child, &status, 0);
  end_orphans();
  uint64_t ending = control->ending;
  control->ending = control->child_cpu_ns = 0;
  if (signal == SIGCHLD) signal = await_own_turn();
  if (signal == SIGHUP) SYS(exit_group, 0);
  if (!ending) control->status = status;
  post(ending ? ending : EVENT_ENDED);
  if (signal == SIGTERM) {
    __atomic_add_fetch(&control->cancellations, 1, __ATOMIC_RELEASE);
    SYS(futex, &control->cancellations, FUTEX_WAKE, INT_MAX);
  }
}

static void run_server(void) {
  const struct action by_default = {0};
  struct action on_sigchld;
  long server = SYS(getpid, 0);
  descriptors_save(settings.snapshots);
  if (settings.snapshots) snapshot_take();
  SYS(rt_sigaction, SIGCHLD, &by_default, &on_sigchld, 8);
  SYS(prctl, PR_SET_PDEATHSIG, SIGHUP);
  SYS(prctl, PR_SET_CHILD_SUBREAPER, 1);
  post(EVENT_READY);
  for (;;) {
    long child = must(SYS(clone, SIGCHLD), "fork");
    if (child == 0) become_child(server, &on_sigchld);
    supervise(child);
  }
}

/* Turns this process into the server. Each run resumes `context`, which a signal handler was given.
 * */
void serve(ucontext_t *context) {
  const uint64_t all = -1;
  const uint32_t *software = (const uint32_t *)((char *)context->uc_mcontext.fpregs + SOFTWARE_AT);
  size_t size = software[0] == XSTATE_MAGIC ? software[1] : sizeof *context->uc_mcontext.fpregs;
  if (size > sizeof start_vectors) fail("save this processor's registers", -E2BIG);
  SYS(rt_sigprocmask, SIG_SETMASK, &all, 0, 8);
  memcpy(&start_context, context, CONTEXT_SIZE);
  start_context.uc_mcontext.fpregs = memcpy(start_vectors, context->uc_mcontext.fpregs, size);
  call_on_stack(run_server, own_stack + sizeof own_stack);
}
