/* A main for libFuzzer's targets. Their own clears tens of megabytes and starts a thread for
 * every input, which no snapshot could keep up with.
 *
 * Unlike the rest of the runtime this acts for the program, so it uses the C library: the server
 * must see the input being opened, and a sanitizer must see it being read. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime.h"

typedef int main_function(int, char **, char **);
typedef int start_function(main_function *, int, char **, void *, void *, void *, void *);

extern void __msan_unpoison_param(size_t count) __attribute__((weak));

static void define_arguments(void) {
  if (__msan_unpoison_param) __msan_unpoison_param(2);
}

typedef int target_function(const unsigned char *, size_t);

struct range target_input;

/* Calls the target on a file's contents, and returns whether that could be read. */
static bool run_file(const char *path, target_function *target) {
  const bool is_guarded = settings.watches & WATCH_INPUT_WRITE;
  int file = open(path, O_RDONLY);
  off_t size = lseek(file, 0, SEEK_END);
  if (size < 0) return false;
  /* No larger than the input, so that a sanitizer sees a read past its end. */
  unsigned char *data = is_guarded ? mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                   : malloc(size);
  if (!data || data == MAP_FAILED || pread(file, data, size, 0) != size) return false;
  close(file);
  if (is_guarded) mprotect(data, size + 1, PROT_READ);
  target_input = (struct range){(uintptr_t)data, (uintptr_t)data + size};
  define_arguments();
  target(data, size);
  target_input = (struct range){0};
  if (is_guarded) munmap(data, size + 1);
  else free(data);
  return true;
}

static bool run_repeatedly(const char *path, target_function *target) {
  for (uint64_t run = 0; run < settings.repeats; run++)
    if (!run_file(path, target)) return false;
  return true;
}

static int run_target(int count, char **arguments, target_function *target) {
  /* Targets keep these pointers, and MemorySanitizer takes static memory as initialised. */
  static int kept_count;
  static char **kept_arguments;
  const char *path = NULL;
  for (int i = 1; i < count; i++)
    if (names_input(AT_FDCWD, (long)arguments[i], 0)) path = arguments[i];
  if (!path) fail("find the input among the fuzz target's arguments", -ENOENT);
  kept_count = count, kept_arguments = arguments;
  if (settings.fuzz_initialize) {
    define_arguments();
    ((int (*)(int *, char ***))image_address(settings.fuzz_initialize))(&kept_count, &kept_arguments);
  }
  /* As libFuzzer does, run the files that are named before the input in the same process. */
  for (int i = 1; i < kept_count && kept_arguments[i] != path; i++) {
    struct stat file;
    if (kept_arguments[i][0] != '-' && SYS(stat, kept_arguments[i], &file) == 0 && S_ISREG(file.st_mode))
      run_repeatedly(kept_arguments[i], target);
  }
  return !run_repeatedly(path, target);
}

static int replace_main(int count, char **arguments, char **environment) {
  (void)environment;
  return run_target(count, arguments, (target_function *)image_address(settings.fuzz_target));
}

/* Takes the place of the driver that a program's own main calls, once that has set things up. */
static int replace_driver(int *count, char ***arguments, target_function *target) {
  exit(run_target(*count, *arguments, target));
}

/* LeakSanitizer takes any word on the stack for a pointer, so what finished calls have left where
 * the exit handlers will have their frames can hide a leak. */
__attribute__((noinline)) void driver_clear_dead_stack(void) {
  volatile uint64_t dead[4096];
  for (size_t i = 0; i < sizeof dead / sizeof *dead; i++) dead[i] = 0;
}

static main_function *chosen_main;

static int main_without_leftovers(int count, char **arguments, char **environment) {
  const int status = chosen_main(count, arguments, environment);
  driver_clear_dead_stack();
  return status;
}

EXPORTED start_function __libc_start_main;

int __libc_start_main(main_function *own, int count, char **arguments, void *a, void *b, void *c, void *d) {
  start_function *real = (start_function *)dlsym(RTLD_NEXT, "__libc_start_main");
  if (settings.fuzz_driver) image_replace(image_address(settings.fuzz_driver), (void *)replace_driver);
  chosen_main = settings.fuzz_target ? replace_main : own;
  main_function *first = settings.watches & WATCH_LEAKS ? main_without_leftovers : chosen_main;
  return real(first, count, arguments, a, b, c, d);
}
