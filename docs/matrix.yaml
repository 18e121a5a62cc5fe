exp_name: matrix
mode: multiple
target_id:
  - jq_loadvn-stack
  - libjpeg_cve-2017-15232
  - libjpeg_cve-2018-19664
  - libpng_cve-2018-13785
  - libtiff_cve-2016-10094
  - libxml2_cve-2017-5969
  - lua_close-nesting
  - lua_cve-2019-6706
  - lua_cve-2020-15889
  - lua_cve-2021-43519
  - lua_cve-2022-28805
  - mruby_h1-185041
  - mruby_instance-exec
  - mruby_sprintf-chr
  - mruby_time-initialize
  - onig_backref-empty
  - onig_cve-2019-13225
  - onig_cve-2019-16163
  - onig_cve-2019-19246
  - pcre2_dfa-version
  - readelf_cve-2019-9077
  - sqlite_cve-2019-16168
  - sqlite_cve-2020-13434
  - sqlite_cve-2020-9327
  - yaml-cpp_cve-2017-11692
  - zlib_cve-2022-37434
DA:
  name: [AFLcem, ConcFuzz]
FE:
  name: [AuroraFE, VulnLocFE, Ochiai, Recency, Stack, CrashLine]
time: [10, 30]
repeat: 1
rng_seed: 1
output: results
