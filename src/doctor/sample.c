/* The program that `rcabench doctor` tries this machine with. Its input, on standard input, is
 * one letter: 'n' crashes, 'o' overflows a block, and 'f' prints what the kernel lets it do. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static void say(const char *name, int holds) {
  static int said;
  printf("%c\"%s\":%s", said++ ? ',' : '{', name, holds ? "true" : "false");
}

static int takes_filters(void) {
  struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  struct sock_fprog filter = {1, &allow};
  return syscall(__NR_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter) == 0;
}

static void print_facts(const char *outside) {
  const size_t asan_shadow = 16UL << 40;
  const int unbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  int persona = personality(0xffffffff);
  struct rlimit core = {0, 0};
  getrlimit(RLIMIT_CORE, &core);
  say("writes_outside", open(outside, O_WRONLY | O_CREAT, 0600) >= 0);
  say("makes_sockets", socket(AF_UNIX, SOCK_STREAM, 0) >= 0);
  say("takes_filters", takes_filters());
  say("fixed_addresses", persona != -1 && persona & ADDR_NO_RANDOMIZE);
  say("reserves_shadow", mmap(NULL, asan_shadow, PROT_READ | PROT_WRITE, unbacked, -1, 0) != MAP_FAILED);
  say("keeps_cores_from_pipes", core.rlim_cur == 1);
  puts("}");
}

int main(int count, char **arguments) {
  /* A run that saw what an earlier one left here would show that a snapshot is not restored. */
  static int runs;
  char *volatile block = malloc(8);
  volatile int length = 8;
  int letter = getchar();
  if (letter == 'f' && count > 1)
    print_facts(arguments[1]);
  if (letter == 'n')
    block = NULL;
  block[letter == 'o' ? length : 0] = 1;
  free(block);
  return runs++;
}
