exp_name: queued
mode: multiple
target_id: toy
output: queued
repeat: 1
time: 20
DA: {name: AFLcem}
FE: {name: Ochiai}
