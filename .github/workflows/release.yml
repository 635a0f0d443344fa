name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  audit:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the crate's version
        run: test "v$(cargo pkgid | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
      - run: rustup update stable && cargo install --locked cargo-deny && cargo deny check
      - name: It builds with the oldest Rust that it names
        run: |
          oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install --profile minimal "$oldest"
          cargo "+$oldest" check --locked
      - run: cargo publish --locked --dry-run

  build:
    needs: audit
    strategy:
      matrix:
        # The oldest images, so that the binaries run with an older C library.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-14]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable && cargo build --locked --release
      - name: Pack it with its manual and completions
        run: |
          name=vis-jail-$GITHUB_REF_NAME-$(rustc --print host-tuple)
          mkdir -p "$name/completions"
          cp -R target/release/vis-jail README.md CHANGELOG.md LICENSE SECURITY.md docs "$name"
          "$name/vis-jail" man "$name/man1"
          for shell in bash zsh fish; do
            "$name/vis-jail" completions "$shell" > "$name/completions/vis-jail.$shell"
          done
          tar czf "$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: "*.tar.gz"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: ${{ runner.temp }}/packed
          merge-multiple: true
      - run: cargo publish --locked
        env:
          CARGO_REGISTRY_TOKEN: ${{ secrets.CARGO_REGISTRY_TOKEN }}
      - run: |
          cd "$RUNNER_TEMP/packed"
          sha256sum -- *.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" \
            --notes-file "$GITHUB_WORKSPACE/CHANGELOG.md" ./*
        env:
          GH_TOKEN: ${{ github.token }}
