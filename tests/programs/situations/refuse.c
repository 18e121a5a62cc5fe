/* Runs a command as an older kernel or a strict container would: `refuse landlock,ptrace COMMAND`. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A call is refused if the bits `mask` of its argument number `argument` are `value`. */
static const struct refusal {
  const char *name;
  unsigned call, error, argument, mask, value;
} refusals[] = {
    {"ptrace", SYS_ptrace, EPERM, 0, 0, 0},
    {"ptrace", SYS_process_vm_readv, EPERM, 0, 0, 0},
    {"landlock", 444, ENOSYS, 0, 0, 0},
    {"close-range", 436, ENOSYS, 0, 0, 0},
    {"seccomp", SYS_seccomp, ENOSYS, 0, 0, 0},
    {"notifications", SYS_seccomp, EBUSY, 1, 8, 8},
    {"speculation", SYS_seccomp, EINVAL, 1, 4, 4},
    {"pagemap-scan", SYS_ioctl, ENOTTY, 1, 0xffff, 'f' << 8 | 16},
    {"dispatch", SYS_prctl, EINVAL, 0, ~0u, 59},
    {"personality", SYS_personality, EPERM, 0, ~0u, 0x0040000},
    {"memfd", SYS_memfd_create, ENOSYS, 0, 0, 0},
    {"memfd-flag", SYS_memfd_create, EINVAL, 1, 8, 8},
    {"memfd-exec", SYS_memfd_create, EACCES, 1, 8, 0},
    {"future-seal", SYS_fcntl, EINVAL, 2, ~0u, 0x17},
};

static int install(const struct refusal *it) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, it->call, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * it->argument),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, it->mask),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, it->value, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | it->error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

int main(int count, char **arguments) {
  if (count < 3 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) return 125;
  for (char *name = strtok(arguments[1], ","); name; name = strtok(NULL, ",")) {
    int installed = 0;
    for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++)
      if (!strcmp(name, refusals[i].name)) installed = !install(&refusals[i]);
    if (!installed) return 125;
  }
  return execvp(arguments[2], arguments + 2);
}
