/* Keeps SIGSYS and the alternate stack for the runtime, and undoes other changes to signal state
 * after a run. The mask needs no undoing, since each run starts from a saved context. */
#include "runtime.h"

enum { HAS_RESTORER = 0x04000000, SIGNALS = 64, SMALLEST_STACK = 2048 };

/* ASan clears this stack's shadow at every longjmp, so it is no larger than it has to be. */
static char alternate_stack[64 << 10] __attribute__((aligned(4096)));
PERSISTENT static struct action saved[SIGNALS + 1];
static uint64_t changed;
PERSISTENT static uint64_t one_shot; /* Handlers that the kernel removes as it calls them. */
PERSISTENT static bool blocked_at_start;
static bool has_blocked, has_set_stack;

void signals_prepare(void) {
  const stack_t stack = {.ss_sp = alternate_stack, .ss_size = sizeof alternate_stack};
  must(SYS(sigaltstack, &stack, 0), "set a signal stack");
}

void signals_handle(int signal, void (*handler)(int, siginfo_t *, void *)) {
  const unsigned long flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | HAS_RESTORER;
  const struct action action = {(void *)handler, flags, (void *)gate_sigreturn, 0};
  must(SYS(rt_sigaction, signal, &action, 0, 8), "handle signals");
}

void signals_mark_changed(int signal) { changed |= SIGNAL_BIT(signal); }

static long set_action(long signal, const struct action *wanted, long old) {
  if (!wanted || signal == SIGSYS) return SYS(rt_sigaction, signal, 0, old, 8);
  struct action action = *wanted;
  action.mask &= ~SIGNAL_BIT(SIGSYS);
  long result = SYS(rt_sigaction, signal, &action, old, 8);
  if (result == 0) signals_mark_changed(signal);
  return result;
}

/* Emulates sigprocmask on `mask`, which is the one that returning from our handler will install. */
static long set_mask(uint64_t *mask, long how, const uint64_t *wanted, uint64_t *old) {
  uint64_t before = *mask;
  if (wanted) {
    if (how == SIG_BLOCK) *mask |= *wanted;
    else if (how == SIG_UNBLOCK) *mask &= ~*wanted;
    else if (how == SIG_SETMASK) *mask = *wanted;
    else return -EINVAL;
    *mask &= ~SIGNAL_BIT(SIGSYS);
    has_blocked |= *mask != 0;
  }
  if (old) *old = before;
  return 0;
}

/* Emulates sigaltstack on `stack`, which returning from our handler will install. Crashes are
 * recorded on it, so ours stays in the place of a smaller one. */
static long set_stack(stack_t *stack, const stack_t *wanted, stack_t *old) {
  const stack_t before = *stack;
  has_set_stack = true;
  if (wanted && !(wanted->ss_flags & SS_DISABLE)) {
    if (wanted->ss_size < SMALLEST_STACK) return -ENOMEM;
    if (wanted->ss_size >= sizeof alternate_stack) *stack = *wanted;
  } else if (wanted) {
    *stack = (stack_t){.ss_sp = alternate_stack, .ss_size = sizeof alternate_stack};
  }
  if (old) *old = before;
  return 0;
}

/* Returns from our handler with a result of 0. The kernel changes no stack that the context lies on. */
static NORETURN void leave_stack(const ucontext_t *context) {
  static ucontext_t copy;
  memcpy(&copy, context, CONTEXT_SIZE);
  copy.uc_mcontext.gregs[REG_RAX] = 0;
  resume_context(&copy);
}

bool signals_emulate(const struct call *call, ucontext_t *context, long *result) {
  const long *a = call->arg;
  switch (call->number) {
  case SYS_rt_sigaction:
    *result = set_action(a[0], (const struct action *)a[1], a[2]);
    return true;
  case SYS_rt_sigprocmask:
    *result = set_mask((uint64_t *)&context->uc_sigmask, a[0], (const uint64_t *)a[1], (uint64_t *)a[2]);
    return true;
  case SYS_sigaltstack:
    *result = set_stack(&context->uc_stack, (const stack_t *)a[0], (stack_t *)a[1]);
    if (*result == 0) leave_stack(context);
    return true;
  default:
    return false;
  }
}

void signals_save(void) {
  for (int signal = 1; signal <= SIGNALS; signal++) {
    SYS(rt_sigaction, signal, 0, &saved[signal], 8);
    if (saved[signal].flags & SA_RESETHAND) one_shot |= SIGNAL_BIT(signal);
  }
  changed = 0;
  blocked_at_start = has_blocked;
}

/* Restores the signal actions. Returns false if a blocked signal is waiting, which the next run
 * would get. */
bool signals_restore(void) {
  uint64_t pending = 0;
  if (has_blocked) SYS(rt_sigpending, &pending, 8);
  has_blocked = blocked_at_start;
  /* A late stop request must not be handled on a stack that the restore takes away. */
  if (has_set_stack) signals_prepare();
  has_set_stack = false;
  for (changed |= one_shot; changed; changed &= changed - 1) {
    int signal = __builtin_ctzl(changed) + 1;
    SYS(rt_sigaction, signal, &saved[signal], 0, 8);
  }
  return pending == 0;
}
