# Pushing a tag such as v0.2.0 drafts a release with the programs for Linux and macOS.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - run: rustup update stable && rustup default stable
      - run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid | sed 's/.*[#@]//')"
      - uses: EmbarkStudios/cargo-deny-action@v2
      - run: cargo test --locked

  build:
    strategy:
      matrix:
        # The older Ubuntu, so that the programs run on an older C library.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - run: rustup update stable && rustup default stable
      - run: cargo install --locked --path . --root "$RUNNER_TEMP/installed"
      - run: .ci/pack "$RUNNER_TEMP/installed/bin" dist
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: dist

  publish:
    needs: [check, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: sha256sum -- *.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes --repo "$GITHUB_REPOSITORY" -- *.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
