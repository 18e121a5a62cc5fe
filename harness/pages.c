/* Finds the pages of memory that runs have written, and puts their contents back.
 *
 * A forked child shares every page with the server until it writes to it, which takes a page
 * fault and makes the page exclusively its own. So the known pages are restored after every run,
 * and new ones are looked for only when the count of faults has moved. Soft-dirty bits would do
 * as well, but kernels are often built without them. */
#include <fcntl.h>
#include <immintrin.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include "runtime.h"

/* PAGEMAP_SCAN (Linux 6.7), from linux/fs.h. It steps over a sanitizer's terabytes of nothing. */
struct scan {
  uint64_t size, flags, start, end, walk_end, vec, vec_len, max_pages;
  uint64_t inverted, required, any_of, returned;
};
struct found {
  uint64_t start, end, categories;
};
#define SCAN _IOWR('f', 16, struct scan)
enum { IS_FILE = 1 << 2, IS_PRESENT = 1 << 3, IS_SWAPPED = 1 << 4, IS_ZERO = 1 << 5 };
/* Bits of an entry in /proc/self/pagemap. */
#define EXCLUSIVE (1UL << 56)
#define GUARD (1UL << 58)
#define OF_FILE (1UL << 61)
#define SWAPPED (1UL << 62)

enum { MAX_PAGES = 1 << 15, PAGEMAP = FIRST_OWN_DESCRIPTOR };

/* Checking a page that has not changed is wasted. When about as much has been wasted as a fresh
 * process costs to learn its pages, and most checks are wasted, a fresh process is cheaper. */
enum { WASTE_LIMIT = 400000 };

struct page {
  uintptr_t address;
  const char *pristine; /* NULL for zeros. */
};

/* A list of pages, sorted by address. */
struct pages {
  size_t count;
  struct page list[MAX_PAGES];
};

/* What every later run is restored from. It is read-only but for the moments when it grows. */
PERSISTENT static struct baseline {
  char store[MAX_PAGES][PAGE];
  size_t stored;
  struct pages known, in_windows;
} *baseline;
PERSISTENT static long server;
PERSISTENT static bool has_avx2;
static struct pages fresh;
static long faults_seen;
static size_t waste;

/* Lists the first pages of `left` that are in memory, and takes what it has covered off `left`. */
static long scan(struct range *left, struct found *found, size_t room) {
  struct scan request = {.size = sizeof request, .start = left->start, .end = left->end,
                         .vec = (uintptr_t)found, .vec_len = room, .inverted = IS_FILE | IS_ZERO,
                         .required = IS_FILE | IS_ZERO, .any_of = IS_PRESENT | IS_SWAPPED,
                         .returned = IS_PRESENT};
  long count = must(SYS(ioctl, PAGEMAP, SCAN, &request), "list pages, which needs Linux 6.7");
  left->start = (size_t)count < room ? left->end : found[count - 1].end;
  return count;
}

static void open_pagemap(void) {
  long file = must(SYS(open, "/proc/self/pagemap", O_RDONLY), "read /proc/self/pagemap");
  must(SYS(dup3, file, PAGEMAP, O_CLOEXEC), "keep a descriptor");
  SYS(close, file);
}

void pages_prepare(void) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  baseline = (struct baseline *)must(SYS(mmap, ASIDE(ASIDE_BASELINE), sizeof *baseline, PROT_READ, flags, -1, 0),
                                 "reserve memory");
  __builtin_cpu_init();
  has_avx2 = __builtin_cpu_supports("avx2");
  /* One write would make a whole huge page ours to restore. */
  SYS(prctl, PR_SET_THP_DISABLE, 1);
  /* Under Yama, children may read their parent's memory only by invitation. */
  SYS(prctl, PR_SET_PTRACER, SYS(getpid, 0));
  struct found first;
  open_pagemap();
  scan(&(struct range){0, USER_SPACE_END}, &first, 1);
}

void pages_attach(long parent) {
  server = parent;
  open_pagemap();
}

long pages_faults(void) {
  struct rusage usage;
  SYS(getrusage, RUSAGE_THREAD, &usage);
  control->child_cpu_ns = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000000UL +
                          (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000UL;
  return usage.ru_minflt + usage.ru_majflt;
}

void pages_ignore_faults(long count) { faults_seen += count; }

static size_t position(const struct pages *pages, uintptr_t address) {
  size_t low = 0, high = pages->count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (pages->list[middle].address < address) low = middle + 1;
    else high = middle;
  }
  return low;
}

static bool contains(const struct pages *pages, uintptr_t address) {
  size_t at = position(pages, address);
  return at < pages->count && pages->list[at].address == address;
}

static bool is_ours(uintptr_t address) {
  struct range page = {address, address + PAGE};
  return range_overlaps(page, (struct range){(uintptr_t)baseline, (uintptr_t)(baseline + 1)}) ||
         range_overlaps(page, runtime_image());
}

/* Returns whether a run may have written a page. The entry of one that is swapped out, or that the
 * kernel is moving, does not show whose it is. */
static bool may_be_written(uintptr_t address, uint64_t entry) {
  if (entry & (OF_FILE | GUARD)) return false;
  if (entry & SWAPPED) return mappings_region((struct range){address, address + PAGE}) != REGION_OTHER;
  return entry & EXCLUSIVE;
}

/* Adds to `fresh` the written pages among these that are not known yet. */
static bool find_written_pages(struct range range) {
  const struct pages *known = &baseline->known, *in_windows = &baseline->in_windows;
  uint64_t entries[512];
  for (uintptr_t at = range.start; at < range.end;) {
    size_t count = (range.end - at) / PAGE < COUNT(entries) ? (range.end - at) / PAGE : COUNT(entries);
    must(SYS(pread64, PAGEMAP, entries, count * 8, at / PAGE * 8), "read /proc/self/pagemap");
    for (size_t i = 0; i < count; i++, at += PAGE) {
      if (!may_be_written(at, entries[i]) || is_ours(at)) continue;
      if (contains(known, at) || contains(in_windows, at)) continue;
      if (known->count + in_windows->count + fresh.count == MAX_PAGES) return false;
      fresh.list[fresh.count++] = (struct page){at, NULL};
    }
  }
  return true;
}

static bool is_zero(const char *page) {
  uint64_t any = 0;
  for (size_t i = 0; i < PAGE / 8; i++) any |= ((const uint64_t *)page)[i];
  return !any;
}

/* Stores the server's copy of a page and returns it, or NULL for zeros. A page that the server
 * lacks is one that the stack has grown into. */
static const char *fetch(uintptr_t address) {
  const struct iovec here = {baseline->store[baseline->stored], PAGE}, there = {(void *)address, PAGE};
  long result = SYS(process_vm_readv, server, &here, 1, &there, 1, 0);
  if (result == -EFAULT) return NULL;
  must(result, "read the server's memory");
  if (is_zero(here.iov_base)) return NULL;
  baseline->stored++;
  return here.iov_base;
}

/* Merges the fresh pages that are in windows, or those that are not, into `pages`. */
static void merge_fresh_pages(struct pages *pages, bool windows) {
  size_t merged = 0, old = pages->count;
#define BELONGS(page) \
  ((mappings_region((struct range){(page).address, (page).address + PAGE}) == REGION_RESERVED) == windows)
  for (size_t i = 0; i < fresh.count; i++) merged += BELONGS(fresh.list[i]);
  size_t to = pages->count += merged;
  for (size_t i = fresh.count; i-- > 0;) {
    struct page page = fresh.list[i];
    if (!BELONGS(page)) continue;
    while (old && pages->list[old - 1].address > page.address) pages->list[--to] = pages->list[--old];
    page.pristine = windows ? NULL : fetch(page.address);
    pages->list[--to] = page;
  }
#undef BELONGS
}

static bool scan_for_written_pages(struct range left) {
  static struct found found[1024];
  while (left.start < left.end) {
    long count = scan(&left, found, COUNT(found));
    for (long i = 0; i < count; i++) {
      struct range range = {found[i].start, found[i].end};
      /* One read for neighbours is cheaper than one for each. */
      while (i + 1 < count && found[i + 1].start - range.end <= 16 * PAGE) range.end = found[++i].end;
      if (!find_written_pages(range)) return false;
    }
  }
  return true;
}

/* Adds the newly written pages to those that are restored. Returns false if there are too many. */
bool pages_find_written(void) {
  if (pages_faults() == faults_seen) return true;
  fresh.count = 0;
  /* Closed reservations are skipped, since a run cannot write there without opening a window. They
   * hold most of the empty entries of a sanitizer's page tables, each of which a scan visits. */
  for (struct range closed = {0}; closed.end < USER_SPACE_END;) {
    const uintptr_t from = closed.end;
    closed = mappings_next_closed(from);
    if (!scan_for_written_pages((struct range){from, closed.start})) return false;
  }
  if (fresh.count) {
    must(SYS(mprotect, baseline, sizeof *baseline, PROT_READ | PROT_WRITE), "keep a page");
    merge_fresh_pages(&baseline->known, false);
    merge_fresh_pages(&baseline->in_windows, true);
    SYS(mprotect, baseline, sizeof *baseline, PROT_READ);
  }
  faults_seen = pages_faults();
  return true;
}

/* Restores a page, and returns whether it had changed. Writing only where it differs leaves most of
 * it clean in the cache. */
__attribute__((target("avx2"))) static bool restore_page_avx2(struct page page) {
  static const __m256i zeros[PAGE / sizeof(__m256i)];
  const __m256i *from = page.pristine ? (const __m256i *)page.pristine : zeros;
  __m256i *to = (__m256i *)page.address;
  bool changed = false;
  for (size_t at = 0; at < COUNT(zeros); at += 8, to += 8, from += 8) {
    __m256i differs = _mm256_setzero_si256();
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) differs |= to[i] ^ from[i];
    if (_mm256_testz_si256(differs, differs)) continue;
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) to[i] = from[i];
    changed = true;
  }
  return changed;
}

static bool restore_page(struct page page) {
  if (has_avx2) return restore_page_avx2(page);
  if (page.pristine) memcpy((void *)page.address, page.pristine, PAGE);
  else memset((void *)page.address, 0, PAGE);
  return true;
}

void pages_clear(struct range window) {
  const struct pages *in_windows = &baseline->in_windows;
  for (size_t i = position(in_windows, window.start); i < in_windows->count; i++) {
    if (in_windows->list[i].address >= window.end) break;
    restore_page(in_windows->list[i]);
  }
}

/* Restores the known pages. Returns false if a fresh process would be faster from now on. */
bool pages_restore(void) {
  const struct pages *known = &baseline->known;
  size_t changed = 0;
  for (size_t i = 0; i < known->count; i++) changed += restore_page(known->list[i]);
  if (known->count > 3 * changed) waste += known->count - 3 * changed;
  return waste < WASTE_LIMIT;
}
