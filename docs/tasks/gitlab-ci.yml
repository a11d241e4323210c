# For .gitlab-ci.yml in a repository with iw_cxgb4's source under drivers/, and scenarios under tests/.
# Commit the file that `rnicsim setup quick defects tests --lock rnicsim.lock` writes.
# Set the CI/CD variables RNICSIM_GIT and RNICSIM_COMMIT. RNICSIM_MIRROR may name a mirror that keeps old packages.
scenarios:
  image: rust:1.95-trixie
  timeout: 45m
  variables:
    # GitLab caches only what is inside the project's folder.
    RNICSIM_CACHE: $CI_PROJECT_DIR/.rnicsim/cache
    RNICSIM_LOCKED: rnicsim.lock
    RNICSIM_SNAPSHOT_LIMIT: 2G
    DRIVER: drivers/infiniband/hw/cxgb4
  cache:
    key:
      prefix: $RNICSIM_COMMIT
      files: [rnicsim.lock]
    paths: [.rnicsim]
    when: always
  script:
    - export PATH="$CI_PROJECT_DIR/.rnicsim/bin:$PATH"
    - command -v rnicsim || cargo install --locked --root .rnicsim --git "$RNICSIM_GIT" --rev "$RNICSIM_COMMIT" rnicsim
    - rnicsim kernel make "$DRIVER"
    - rnicsim verify --module "$DRIVER/iw_cxgb4.ko" --junit rnicsim-out/junit-verify.xml
    - rnicsim run tests --module "$DRIVER/iw_cxgb4.ko" --jobs 2 --junit rnicsim-out/junit.xml
  artifacts:
    when: always
    paths: [rnicsim-out]
    reports:
      junit: rnicsim-out/junit*.xml
