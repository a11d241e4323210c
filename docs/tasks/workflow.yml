# For .github/workflows/ in a repository with iw_cxgb4's source under drivers/, and scenarios under tests/.
# Set the repository variable RNICSIM_GIT to rnicsim's git URL, and DEBIAN_MIRROR to a Debian mirror's.
name: rnicsim

on: [push, pull_request]

env:
  RNICSIM_CACHE: /tmp/rnicsim-cache
  RNICSIM_MIRROR: ${{ vars.DEBIAN_MIRROR }}
  DRIVER: drivers/infiniband/hw/cxgb4

jobs:
  scenarios:
    runs-on: ubuntu-latest
    container: rust:1.95-trixie
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      # A new key fetches Debian's current kernel and rnicsim's current release.
      - uses: actions/cache@v4
        with:
          key: rnicsim-1
          path: |
            /tmp/rnicsim-cache
            /usr/local/cargo/bin/rnicsim
      - name: Install rnicsim
        env:
          SOURCE: ${{ vars.RNICSIM_GIT }}
        run: command -v rnicsim || cargo install --locked --git "$SOURCE" rnicsim
      - name: Build the driver
        run: rnicsim kernel make "$DRIVER"
      - name: Run the scenarios
        run: >-
          rnicsim run quick tests --module "$DRIVER/iw_cxgb4.ko"
          --shard ${{ matrix.shard }}/2 --jobs 2 --junit rnicsim-out/junit.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: rnicsim-${{ matrix.shard }}
          path: rnicsim-out
