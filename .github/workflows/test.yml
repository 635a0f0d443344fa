name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CARGO_TERM_COLOR: always

jobs:
  ubuntu:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Allow the namespaces that the test rig and two backends use
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: rustup update stable && sudo npx --yes n 26
      - run: .ci/run

  macos:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, macos-26]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup update stable
      - name: The library
        run: cargo test --locked --lib
      - name: What the profile assumes of Seatbelt
        if: ${{ !cancelled() }}
        run: "cargo test --locked --test blackbox seatbelt::enforcement::"
      - name: The black-box suite
        if: ${{ !cancelled() }}
        run: cargo test --locked --no-fail-fast --test blackbox --test library
