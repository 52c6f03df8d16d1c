# The libraries of a build without root: see docs/install.md. MPI and the compilers are the site's own.
name: bert_dist
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cmake >=3.24
  - make
  - pkg-config
  - libcurl >=7.85
  - libhwloc
  - libutf8proc
  - libxml2-devel # hwloc.pc asks for it.
  - onednn
  - openssl
  - simdjson
  - xxhash
  - zlib
  - zstd
  - libparquet >=21 # Optional.
