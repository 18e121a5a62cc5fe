#include "input.h"

#include "mspack.h"

/* The library reaches files only through the functions below. Every name that it opens for reading
   is the input, and what it writes is counted and dropped. An open file is only a position. */
#define POSITION(file) (*(off_t *)(file))

enum { MAX_FILES = 16, MAX_OUTPUT = 1 << 20 };

static char *input;
static size_t input_size;

static struct mspack_file *open_file(struct mspack_system *self, const char *name, int mode) {
  (void)self, (void)name, (void)mode;
  return calloc(1, sizeof(off_t));
}

static void close_file(struct mspack_file *file) { free(file); }

static int read_file(struct mspack_file *file, void *buffer, int bytes) {
  off_t left = (off_t)input_size - POSITION(file);
  if (bytes < 0) return -1;
  if (bytes > left) bytes = (int)left;
  memcpy(buffer, input + POSITION(file), bytes);
  POSITION(file) += bytes;
  return bytes;
}

static int write_file(struct mspack_file *file, void *buffer, int bytes) {
  (void)buffer;
  POSITION(file) += bytes;
  return POSITION(file) > MAX_OUTPUT ? -1 : bytes;
}

static int seek_file(struct mspack_file *file, off_t offset, int mode) {
  off_t base = 0;
  if (mode == MSPACK_SYS_SEEK_CUR) base = POSITION(file);
  if (mode == MSPACK_SYS_SEEK_END) base = (off_t)input_size;
  if (offset < -base || offset > (off_t)input_size - base) return -1;
  POSITION(file) = base + offset;
  return 0;
}

static off_t tell_file(struct mspack_file *file) { return POSITION(file); }

static void drop_message(struct mspack_file *file, const char *format, ...) {
  (void)file, (void)format;
}

/* Memory is still allocated and copied by the library's own functions. */
extern struct mspack_system *mspack_default_system;
static struct mspack_system in_memory;

static void extract_cabinet(void) {
  struct mscab_decompressor *reader = mspack_create_cab_decompressor(&in_memory);
  struct mscabd_cabinet *cabinet = reader->open(reader, "input");
  if (cabinet) {
    struct mscabd_file *file = cabinet->files;
    for (int i = 0; file && i < MAX_FILES; i++, file = file->next)
      reader->extract(reader, file, "output");
    reader->close(reader, cabinet);
  }
  mspack_destroy_cab_decompressor(reader);
}

static void extract_help_file(void) {
  struct mschm_decompressor *reader = mspack_create_chm_decompressor(&in_memory);
  struct mschmd_header *help = reader->open(reader, "input");
  if (help) {
    struct mschmd_file *file = help->files, found;
    for (int i = 0; file && i < MAX_FILES; i++, file = file->next) {
      reader->fast_find(reader, help, file->filename, &found, sizeof found);
      reader->extract(reader, file, "output");
    }
    reader->close(reader, help);
  }
  mspack_destroy_chm_decompressor(reader);
}

/* Extracts the first files of a cabinet, or looks up and extracts those of a CHM help file. */
int main(int argc, char **argv) {
  input = read_input(argc, argv, &input_size);
  in_memory = *mspack_default_system;
  in_memory.open = open_file;
  in_memory.close = close_file;
  in_memory.read = read_file;
  in_memory.write = write_file;
  in_memory.seek = seek_file;
  in_memory.tell = tell_file;
  in_memory.message = drop_message;
  extract_cabinet();
  extract_help_file();
  free(input);
  return 0;
}
