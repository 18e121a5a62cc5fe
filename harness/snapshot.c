/* Runs input after input in one process, which is restored to a snapshot in between.
 *
 * A seccomp filter lets through only the system calls whose effects are known to be undone. The
 * rest come here. One that we cannot undo is still made, and the process is discarded when the
 * run ends, so the result is that of a fork server. Threads and processes need a real one. */
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include "runtime.h"

enum { CLONE3 = 435, OPENAT2 = 437, WRITING = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC };

static struct sock_filter filter[256];
static unsigned short filter_length;
static bool discarded;
static long umask_to_restore = -1;
PERSISTENT static bool is_protected;

extern char __start_persistent[] __attribute__((visibility("hidden")));
extern char __stop_persistent[] __attribute__((visibility("hidden")));

#define ARGUMENT(n) offsetof(struct seccomp_data, args[n])
#define CALLER offsetof(struct seccomp_data, instruction_pointer)

static void emit(uint16_t code, uint32_t value, uint8_t if_true, uint8_t if_false) {
  filter[filter_length++] = (struct sock_filter){code, if_true, if_false, value};
}

static void load(uint32_t offset) { emit(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0); }

static void skip(uint16_t test, uint32_t value, uint8_t if_true, uint8_t if_false) {
  emit(BPF_JMP | test | BPF_K, value, if_true, if_false);
}

static void allow(void) { emit(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0, 0); }

static void allow_always(long number) {
  skip(BPF_JEQ, number, 0, 1);
  allow();
}

/* Allows a call whose word at `offset` has none of `bits`. */
static void allow_without(long number, uint32_t offset, uint32_t bits) {
  load(offsetof(struct seccomp_data, nr));
  skip(BPF_JEQ, number, 0, 3);
  load(offset);
  skip(BPF_JSET, bits, 1, 0);
  allow();
}

static void allow_between(uint32_t offset, uint32_t low, uint32_t high) {
  load(offset);
  skip(BPF_JGE, low, 0, 2);
  skip(BPF_JGE, high, 1, 0);
  allow();
}

static void install_filter(void) {
  /* New descriptors are closed after each run, and signals to ourselves are handled within it. */
  static const short undone[] = {SYS_rt_sigreturn, SYS_dup, SYS_pipe, SYS_pipe2, SYS_kill,
                                 SYS_tgkill, SYS_tkill, SYS_poll, SYS_select, SYS_ftruncate};
  /* The numbers below are x86-64's. Those of x32 have a high bit set, and so match none. */
  load(offsetof(struct seccomp_data, arch));
  skip(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0);
  emit(BPF_RET | BPF_K, SECCOMP_RET_TRAP, 0, 0);
  load(offsetof(struct seccomp_data, nr));
  for (size_t i = 0; i < harmless_count; i++) allow_always(harmless_calls[i]);
  for (size_t i = 0; i < COUNT(undone); i++) allow_always(undone[i]);
  skip(BPF_JEQ, SYS_close, 0, 4);
  allow_between(ARGUMENT(0), first_free_descriptor, FIRST_OWN_DESCRIPTOR);
  allow_without(SYS_open, ARGUMENT(1), WRITING);
  allow_without(SYS_openat, ARGUMENT(2), WRITING);
  /* These only ask when the pointer to a new setting is null. */
  allow_without(SYS_sigaltstack, ARGUMENT(0), -1);
  allow_without(SYS_prlimit64, ARGUMENT(2), -1);
  load(CALLER + 4);
  skip(BPF_JEQ, (uintptr_t)gate_start >> 32, 0, 4);
  allow_between(CALLER, (uintptr_t)gate_start, (uintptr_t)gate_end);
  emit(BPF_RET | BPF_K, SECCOMP_RET_TRAP, 0, 0);
  const struct sock_fprog program = {filter_length, filter};
  must(SYS(prctl, PR_SET_NO_NEW_PRIVS, 1), "install a seccomp filter");
  /* Older kernels otherwise slow every filtered process down, against speculation attacks. */
  must(SYS(seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program),
       "install a seccomp filter");
}

void snapshot_take(void) {
  discarded = false;
  signals_save();
  handlers_save();
  pages_prepare();
  mappings_save();
  install_filter();
}

/* Makes the PERSISTENT variables read-only or writable, and returns whether they were read-only. */
bool snapshot_protect(bool read_only) {
  if (read_only == is_protected) return read_only;
  if (read_only) is_protected = true;
  SYS(mprotect, __start_persistent, __stop_persistent - __start_persistent, PROT_READ | (read_only ? 0 : PROT_WRITE));
  if (!read_only) is_protected = false;
  return !read_only;
}

void snapshot_discard(long call) {
  discarded = true;
  control->notes |= NOTE_DISCARDED | NOTE_FILES;
  control->detail_call = call;
}

static bool changes_only_files(long number) {
  switch (number) {
  case SYS_open: case SYS_openat: case OPENAT2: case SYS_creat: case SYS_truncate:
  case SYS_mkdir: case SYS_mkdirat: case SYS_rmdir: case SYS_unlink: case SYS_unlinkat:
  case SYS_rename: case SYS_renameat: case SYS_renameat2: case SYS_link: case SYS_linkat:
  case SYS_symlink: case SYS_symlinkat: case SYS_chmod: case SYS_fchmod: case SYS_fchmodat:
  case SYS_chown: case SYS_fchown: case SYS_lchown: case SYS_fchownat: case SYS_utime:
  case SYS_utimes: case SYS_utimensat: case SYS_fallocate: case SYS_sendfile:
  case SYS_copy_file_range: case SYS_memfd_create:
    return true;
  default:
    return false;
  }
}

/* Makes a call that sets ids. Programs often set those that they have, which leaves nothing to undo. */
static bool set_ids(const struct call *call, long *result) {
  switch (call->number) {
  case SYS_setuid: case SYS_setgid: case SYS_setreuid: case SYS_setregid: case SYS_setresuid:
  case SYS_setresgid:
    break;
  default:
    return false;
  }
  uint32_t ids[2][6];
  for (int after = 0; after < 2; after++) {
    if (after) *result = perform(call);
    SYS(getresuid, &ids[after][0], &ids[after][1], &ids[after][2]);
    SYS(getresgid, &ids[after][3], &ids[after][4], &ids[after][5]);
  }
  for (size_t i = 0; i < COUNT(ids[0]); i++)
    if (ids[0][i] != ids[1][i]) snapshot_discard(call->number);
  return true;
}

void snapshot_on_call(const struct call *call, ucontext_t *context) {
  long result;
  if (call->is_foreign) end_run(EVENT_NEEDS_FORK, call->number);
  switch (call->number) {
  case SYS_exit: case SYS_exit_group:
    end_run(EVENT_ENDED, (call->arg[0] & 0xff) << 8);
  case SYS_clone: case CLONE3: case SYS_fork: case SYS_vfork: case SYS_execve: case SYS_execveat:
    end_run(EVENT_NEEDS_FORK, call->number);
  }
  if (!mappings_emulate(call, &result) && !signals_emulate(call, context, &result) &&
      !descriptors_emulate(call, &result) && !set_ids(call, &result)) {
    result = perform(call);
    bool refused = result == -EINVAL || result == -EACCES || result == -EPERM || result == -EBADF;
    if (call->number == SYS_umask && umask_to_restore < 0) umask_to_restore = result;
    if (changes_only_files(call->number)) control->notes |= NOTE_FILES;
    else if (!refused && call->number != SYS_umask) snapshot_discard(call->number);
  }
  context->uc_mcontext.gregs[REG_RAX] = result;
}

/* Restores the process to the snapshot. Returns false if it must be discarded instead. */
bool snapshot_restore(void) {
  if (discarded || !signals_restore() || !descriptors_restore()) return false;
  if (umask_to_restore >= 0) SYS(umask, umask_to_restore);
  umask_to_restore = -1;
  handlers_restore();
  mappings_drop();
  if (!pages_find_written()) return false;
  mappings_close_windows();
  return pages_restore();
}
