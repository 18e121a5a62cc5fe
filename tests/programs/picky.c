/* Crashes that each need something of their own. The input's first byte chooses one. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

static int *volatile nowhere;
static unsigned early_luck;

static int ends_with(const char *name, const char *suffix) {
  size_t length = strlen(name), wanted = strlen(suffix);
  return length >= wanted && !strcmp(name + length - wanted, suffix);
}

static unsigned luck(void) {
  unsigned number = 1;
  return getrandom(&number, sizeof number, 0) > 0 ? number : 1;
}

int main(int argc, char **argv) {
  early_luck = luck();
  int first = fgetc(fopen(argv[argc - 1], "rb"));
  /* repair */
  if (first == 'a') abort();
  if (first == 'p' && ends_with(argv[1], ".png")) return *nowhere;
  if (first == 'g' && ends_with(argv[1], ".gif")) return *nowhere + 1;
  if (first == 't' && ends_with(argv[1], ".tar.gz")) return *nowhere + 2;
  if (first == 'f' && fopen("fonts", "r")) return *nowhere + 3;
  if (first == 'c') {
    if (!fopen("colours", "r")) return *nowhere + 4;
    return *nowhere + 5; /* with colours */
  }
  if (first == 'r' && luck() % 8 == 0) return *nowhere + 6;
  if (first == 'e' && early_luck % 8 == 0) return *nowhere + 7;
  if (first == 'l') {
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    return plugin ? ((int (*)(void))dlsym(plugin, "run"))() : 0;
  }
  while (first == 'h') sleep(9);
  if (first == 's') {
    while (clock() < CLOCKS_PER_SEC * 12 / 10) {}
    return *nowhere + 8;
  }
  return 0;
}
