#!/bin/sh
case $SLURM_ARRAY_TASK_ID in
0) cd /tmp/sample && exec /tmp/sample/bin/rcabench experiment q.yaml --targets-dir targets --backend slurm --execs 60 '--trial=AFLcem/toy/0' --prepared /tmp/sample/queued/.slurm ;;
esac
