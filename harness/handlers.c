/* Lets the runtime see every fatal signal first, whatever handlers and masks the program sets.
 *
 * The fork server sees no system calls, so this wraps the C library's functions. The program's
 * own handlers are kept here, and called once the fault has been recorded. */
#include <dlfcn.h>

#include "runtime.h"

enum { LAST_FATAL = SIGSEGV, THREAD_STACK = 64 << 10 };

/* A fault kills a thread that blocks these without calling any handler. abort unblocks its own. */
static const uint64_t faults = SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGFPE) |
                               SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGTRAP);
static struct action own[LAST_FATAL + 1];
PERSISTENT static struct action saved[LAST_FATAL + 1];
PERSISTENT static bool prepared;

extern void __sanitizer_set_death_callback(void (*)(void)) __attribute__((weak));

#define WRAPPED(X) \
  X(sigaction) X(signal) X(__sysv_signal) X(sysv_signal) X(bsd_signal) X(sigset) \
  X(sigprocmask) X(pthread_sigmask) X(pthread_create) \
  X(longjmp) X(_longjmp) X(siglongjmp) X(__longjmp_chk) X(exit) X(_exit) X(_Exit)
#define DECLARE(name) PERSISTENT static void *real_##name;
WRAPPED(DECLARE)
/* Sanitizers and other libraries call some of these before our constructor has run. */
#define REAL(name) resolve(&real_##name, #name)
#define RESOLVE(name) (void)REAL(name);
/* A wrapper has another name in C, so that the headers' declarations do not get in the way. */
#define WRAPPER(type, name, parameters) \
  EXPORTED type wrap_##name parameters __asm__(#name); \
  type wrap_##name parameters
#define CALL_REAL(name, ...) ((__typeof__(&wrap_##name))REAL(name))(__VA_ARGS__)

static void *resolve(void **real, const char *name) {
  if (!*real) *real = dlsym(RTLD_NEXT, name);
  return *real;
}

static bool is_fatal(int signal) {
  return signal > 0 && signal <= LAST_FATAL && (SIGNAL_BIT(signal) & faults || signal == SIGABRT);
}

void handlers_prepare(void) {
  WRAPPED(RESOLVE)
  for (int signal = 1; signal <= LAST_FATAL; signal++) {
    if (!is_fatal(signal)) continue;
    SYS(rt_sigaction, signal, 0, &own[signal], 8);
    signals_handle(signal, crash_on_signal);
  }
  prepared = true;
}

bool handlers_ignore(int signal) { return is_fatal(signal) && own[signal].handler == (void *)SIG_IGN; }

bool handlers_catch(int signal) {
  return is_fatal(signal) && own[signal].handler != (void *)SIG_DFL && !handlers_ignore(signal);
}

void handlers_call(int signal, siginfo_t *info, void *context) {
  void (*handler)(int, siginfo_t *, void *) = own[signal].handler;
  if (own[signal].flags & SA_RESETHAND) own[signal].handler = (void *)SIG_DFL;
  handler(signal, info, context);
}

void handlers_save(void) { memcpy(saved, own, sizeof own); }

void handlers_restore(void) { memcpy(own, saved, sizeof own); }

/* While the real function runs, the kernel holds the action that the program expects. */
static void install_programs_action(int signal, struct action *ours) {
  if (!prepared || !is_fatal(signal)) return;
  /* The run may be stopped before ours is back. */
  signals_mark_changed(signal);
  SYS(rt_sigaction, signal, &own[signal], ours, 8);
}

static void reinstall_our_action(int signal, const struct action *ours) {
  if (prepared && is_fatal(signal)) SYS(rt_sigaction, signal, ours, &own[signal], 8);
}

#define ACTION_WRAPPER(type, name, parameters, ...) \
  WRAPPER(type, name, parameters) {                 \
    struct action ours = {0};                       \
    install_programs_action(number, &ours);                            \
    type result = CALL_REAL(name, __VA_ARGS__);     \
    reinstall_our_action(number, &ours);                       \
    return result;                                  \
  }
ACTION_WRAPPER(int, sigaction, (int number, const void *action, void *old), number, action, old)
ACTION_WRAPPER(void *, signal, (int number, void *handler), number, handler)
ACTION_WRAPPER(void *, __sysv_signal, (int number, void *handler), number, handler)
ACTION_WRAPPER(void *, sysv_signal, (int number, void *handler), number, handler)
ACTION_WRAPPER(void *, bsd_signal, (int number, void *handler), number, handler)
ACTION_WRAPPER(void *, sigset, (int number, void *handler), number, handler)

#define MASK_WRAPPER(name)                                            \
  WRAPPER(int, name, (int how, const sigset_t *set, sigset_t *old)) { \
    if (!set || how == SIG_UNBLOCK) return CALL_REAL(name, how, set, old); \
    sigset_t allowed = *set;                                          \
    allowed.__val[0] &= ~faults;                                      \
    return CALL_REAL(name, how, &allowed, old);                       \
  }
MASK_WRAPPER(sigprocmask)
MASK_WRAPPER(pthread_sigmask)

#define JUMP_WRAPPER(name)                       \
  WRAPPER(void, name, (void *place, int value)) { \
    crash_on_longjmp();                          \
    CALL_REAL(name, place, value);               \
  }
JUMP_WRAPPER(longjmp)
JUMP_WRAPPER(_longjmp)
JUMP_WRAPPER(siglongjmp)
JUMP_WRAPPER(__longjmp_chk)

#define EXIT_WRAPPER(name)            \
  WRAPPER(void, name, (int status)) { \
    if (prepared) crash_on_exit();    \
    CALL_REAL(name, status);          \
  }
EXIT_WRAPPER(exit)
EXIT_WRAPPER(_exit)
EXIT_WRAPPER(_Exit)

/* What a new thread is to run. It lies at the bottom of the thread's signal stack. */
struct thread_start {
  void *(*function)(void *);
  void *argument;
};

static void *run_thread(void *memory) {
  const struct thread_start *start = memory;
  const stack_t stack = {.ss_sp = memory, .ss_size = THREAD_STACK}, none = {.ss_flags = SS_DISABLE};
  SYS(sigaltstack, &stack, 0);
  void *result = start->function(start->argument);
  SYS(sigaltstack, &none, 0);
  SYS(munmap, memory, THREAD_STACK);
  return result;
}

/* A thread that exhausts its stack needs another to report from. Sanitizers give it one. */
WRAPPER(int, pthread_create, (void *thread, const void *how, void *(*function)(void *), void *argument)) {
  long memory = -1;
  if (prepared && !__sanitizer_set_death_callback)
    memory = SYS(mmap, 0, THREAD_STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory < 0) return CALL_REAL(pthread_create, thread, how, function, argument);
  *(struct thread_start *)memory = (struct thread_start){function, argument};
  int error = CALL_REAL(pthread_create, thread, how, run_thread, (void *)memory);
  if (error) SYS(munmap, memory, THREAD_STACK);
  return error;
}
