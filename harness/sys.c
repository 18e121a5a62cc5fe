/* Makes the runtime's own system calls, and defines the two C library functions that compilers call
 * unasked. */
#include <linux/audit.h>

#include "runtime.h"

/* gate_sigreturn has no unwind entry and exactly the instructions by which libgcc knows a
 * signal frame. The nop keeps a look-up of the byte before it from finding gate's entry. */
__asm__(".text\n"
        ".globl gate_start, gate_end, gate, gate_sigreturn, resume_context, call_on_stack\n"
        ".hidden gate_start, gate_end, gate, gate_sigreturn, resume_context, call_on_stack\n"
        ".balign 128\n"
        "gate_start:\n"
        "gate:\n"
        "  .cfi_startproc\n"
        "  mov %rdi, %rax\n  mov %rsi, %rdi\n  mov %rdx, %rsi\n  mov %rcx, %rdx\n"
        "  mov %r8, %r10\n  mov %r9, %r8\n  mov 8(%rsp), %r9\n"
        "  syscall\n"
        "  ret\n"
        "  .cfi_endproc\n"
        "resume_context:\n"
        "  mov %rdi, %rsp\n"
        "  nop\n"
        "gate_sigreturn:\n"
        "  movq $15, %rax\n"
        "  syscall\n"
        "  ud2\n"
        "gate_end:\n"
        "call_on_stack:\n"
        "  mov %rsi, %rsp\n"
        "  call *%rdi\n"
        "  ud2\n");

void *memcpy(void *to, const void *from, size_t size) {
  void *at = to;
  __asm__ volatile("rep movsb" : "+D"(at), "+S"(from), "+c"(size) : : "memory");
  return to;
}

void *memset(void *to, int byte, size_t size) {
  void *at = to;
  __asm__ volatile("rep stosb" : "+D"(at), "+c"(size) : "a"(byte) : "memory");
  return to;
}

struct call stopped_call(const siginfo_t *info, const ucontext_t *context) {
  const greg_t *r = context->uc_mcontext.gregs;
  return (struct call){info->si_syscall,
                       {r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R10], r[REG_R8], r[REG_R9]},
                       info->si_arch != AUDIT_ARCH_X86_64};
}

long perform(const struct call *call) {
  const long *a = call->arg;
  return gate(call->number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

/* The system calls that change nothing but memory, descriptors' offsets and files already open. */
const short harmless_calls[] = {
    SYS_read, SYS_write, SYS_pread64, SYS_pwrite64, SYS_readv, SYS_writev, SYS_lseek,
    SYS_fstat, SYS_newfstatat, SYS_stat, SYS_lstat, SYS_statx, SYS_access, SYS_faccessat,
    SYS_readlink, SYS_readlinkat, SYS_getdents64, SYS_getcwd, SYS_statfs, SYS_fstatfs,
    SYS_ioctl, SYS_fadvise64, SYS_fsync, SYS_fdatasync, SYS_getpid, SYS_gettid, SYS_getppid,
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getrlimit, SYS_getrusage, SYS_times,
    SYS_time, SYS_gettimeofday, SYS_clock_gettime, SYS_clock_getres, SYS_getrandom, SYS_uname,
    SYS_sysinfo, SYS_futex, SYS_sched_yield, SYS_sched_getaffinity, SYS_nanosleep,
    SYS_clock_nanosleep, SYS_restart_syscall, SYS_getresuid, SYS_getresgid, SYS_getgroups,
    SYS_capget, SYS_getpriority,
};
const size_t harmless_count = COUNT(harmless_calls);

bool is_harmless(long number) {
  for (size_t i = 0; i < harmless_count; i++)
    if (harmless_calls[i] == number) return true;
  return false;
}
