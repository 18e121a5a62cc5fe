objects := $(patsubst %.c,%.o,$(wildcard *.c))

all: $(objects)

%.o: %.c
	$(CC) -g -O -c '$<' -o '$@'
