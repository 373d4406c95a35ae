name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  image:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker build --build-arg FEATURES=vendored-openssl .

  release:
    needs: [test, image]
    # The binary needs the glibc that it was built with or a later one, so this is the oldest runner.
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install --profile minimal 1.95.0 && rustup default 1.95.0
      - run: scripts/release
      # The chart's file is named here so that a tag with another version than the code's fails.
      - run: >-
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md."
          target/dist/*.tar.gz "target/dist/metamirror-${GITHUB_REF_NAME#v}.tgz" target/dist/SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
