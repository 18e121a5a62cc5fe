/* Sets the runtime up, and finds the moment at which to start the server: the program's first use
 * of its input, or the first thing it does that copies of the process could not share.
 *
 * Until then, Syscall User Dispatch (Linux 5.11) shows us each system call, whoever makes it. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "runtime.h"

enum { SET_DISPATCH = 59, DISPATCH_OFF = 0, DISPATCH_ON = 1 };
enum { CAUSE_SECCOMP = 1, CAUSE_DISPATCH = 2 };

PERSISTENT struct control *control;
PERSISTENT struct control settings;
PERSISTENT struct probe_header *probe_data;
PERSISTENT static bool started;
static bool has_many_descriptors;

extern void __asan_init(void) __attribute__((weak));

bool names_input(long folder, long path, int flags) {
  struct stat file;
  return SYS(newfstatat, folder, path, &file, flags) == 0 &&
         file.st_dev == settings.input_device && file.st_ino == settings.input_inode;
}

static bool is_input(long descriptor) { return names_input(descriptor, (long)"", AT_EMPTY_PATH); }

static bool uses_input(const struct call *call) {
  const long *a = call->arg;
  switch (call->number) {
  case SYS_open: case SYS_stat: case SYS_lstat:
    return names_input(AT_FDCWD, a[0], 0);
  case SYS_openat: case SYS_newfstatat: case SYS_statx:
    return names_input(a[0], a[1], AT_EMPTY_PATH);
  case SYS_read: case SYS_pread64: case SYS_readv: case SYS_lseek: case SYS_fstat: case SYS_ioctl:
    return is_input(a[0]);
  case SYS_mmap:
    return !(a[3] & MAP_ANONYMOUS) && is_input(a[4]);
  default:
    return false;
  }
}

/* Returns whether all later runs can share the effect of making this call once. */
static bool can_precede_server(const struct call *call) {
  const long *a = call->arg;
  const int writing = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;
  switch (call->number) {
  case SYS_open:
    return !(a[1] & writing) && !has_many_descriptors;
  case SYS_openat:
    return !(a[2] & writing) && !has_many_descriptors;
  case SYS_mmap:
    /* A fork drops locks on memory. What is shared may be made writable later, unless it is a
     * file's: those that are open so far are read-only. */
    if (a[3] & MAP_LOCKED) return false;
    return (a[3] & MAP_TYPE) == MAP_PRIVATE || (a[3] & (MAP_TYPE | MAP_ANONYMOUS)) == MAP_SHARED;
  case SYS_madvise:
    /* Other advice, such as MADV_DONTFORK, may give a child other memory than the server has. */
    return a[2] == MADV_DONTNEED || mappings_is_hint(a[2]);
  case SYS_getpid: case SYS_gettid: case SYS_getppid:
    /* The answer would be the server's, and the program may keep it. */
    return false;
  case SYS_fcntl:
    return a[1] == F_GETFD || a[1] == F_SETFD || a[1] == F_GETFL;
  case SYS_prlimit64:
    return a[2] == 0;
  case SYS_close: case SYS_brk: case SYS_munmap: case SYS_mprotect: case SYS_mremap: case SYS_umask:
    return true;
  default:
    return is_harmless(call->number);
  }
}

void start_server(ucontext_t *context) {
  started = true;
  SYS(prctl, SET_DISPATCH, DISPATCH_OFF);
  serve(context);
}

static void on_early_call(const struct call *call, ucontext_t *context) {
  greg_t *registers = context->uc_mcontext.gregs;
  long result;
  const bool can_precede = !call->is_foreign && can_precede_server(call);
  if (!call->is_foreign && signals_emulate(call, context, &result)) {
    registers[REG_RAX] = result;
  } else if (can_precede && !uses_input(call)) {
    registers[REG_RAX] = result = perform(call);
    if (call->number == SYS_open || call->number == SYS_openat) has_many_descriptors = result >= MAX_SAVED - 1;
  } else if (settings.late_point) {
    if (!can_precede) fail("reach the late point", -EINVAL);
    late_on_open();
    registers[REG_RAX] = perform(call);
  } else {
    /* Every run begins by making this call again. */
    registers[REG_RIP] -= 2;
    registers[REG_RAX] = call->number;
    start_server(context);
  }
}

static void on_sigsys(int signal, siginfo_t *info, void *context) {
  struct call call = stopped_call(info, context);
  if (!started && info->si_code == CAUSE_DISPATCH) on_early_call(&call, context);
  else if (!started) start_server(context);
  else if (settings.snapshots && info->si_code == CAUSE_SECCOMP) snapshot_on_call(&call, context);
  else crash_on_signal(signal, info, context);
}

/* ASan maps and poisons memory for each size of block when it is first asked for one. Asked now,
 * it does so once and not in every run. The blocks are kept, so that none is in quarantine. */
static void warm_allocator(void) {
  for (size_t size = 8; size <= 96 << 10; size += size < 256 ? 16 : size / 8) {
    void *volatile block = malloc(size);
    (void)block;
  }
}

/* Blanks our entries in LD_PRELOAD, which end at the first colon. What the program starts must not
 * load us, since our descriptors are gone by then. */
static void leave_preload_list(char **environment) {
  static const char name[] = "LD_PRELOAD=";
  for (; *environment; environment++) {
    char *at = *environment;
    size_t n = 0;
    while (name[n] && at[n] == name[n]) n++;
    if (name[n]) continue;
    for (at += n; *at && *at != ':'; at++) *at = ' ';
  }
}

__attribute__((constructor)) static void on_load(int count, char **arguments, char **environment) {
  (void)count, (void)arguments;
  const int access = PROT_READ | PROT_WRITE;
  long shared = SYS(mmap, ASIDE(ASIDE_CONTROL), CONTROL_SIZE, access, MAP_SHARED, SHARED_FD, 0);
  if (shared < 0) return;
  control = (struct control *)shared;
  control->loaded = true;
  const void *allocators[] = {(void *)malloc, (void *)calloc, (void *)realloc, (void *)aligned_alloc, (void *)free};
  memcpy(control->allocators, allocators, sizeof allocators);
  settings = *control;
  shared = SYS(mmap, ASIDE(ASIDE_DATA), settings.data_size, access, MAP_SHARED, SHARED_FD, CONTROL_SIZE);
  probe_data = (struct probe_header *)must(shared, "map the probes' data");
  leave_preload_list(environment);
  stream_prepare();
  unwind_prepare();
  image_load_all();
  for (int descriptor = PLAN_FD; descriptor <= RUNTIME_FD; descriptor++) SYS(close, descriptor);
  if (settings.warm && __asan_init) warm_allocator();
  /* Each byte must leave in the call that prints it, for a wrong one to be traced to that call. */
  if (settings.watches & WATCH_RESULT) setvbuf(stdout, NULL, _IONBF, 0);
  signals_prepare();
  handlers_prepare();
  crash_prepare();
  signals_handle(SIGSYS, on_sigsys);
  if (settings.late_point) late_prepare();
  long watching = -EINVAL;
  if (!settings.serves_before_main) watching = SYS(prctl, SET_DISPATCH, DISPATCH_ON, gate_start, gate_end - gate_start);
  if (settings.late_point) must(watching, "watch system calls");
  /* An older kernel cannot tell us when the input is used, so the server starts here. */
  if (watching < 0) SEND_SIGNAL(SYS(getpid, 0), SIGSYS);
}
