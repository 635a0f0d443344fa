# What each toolchain needs in a jail. docs/files.md describes the keys.
#
# Nothing here may name a credential, or a folder that holds one.

git:
  programs: [git]
  pass: [GIT_AUTHOR_NAME, GIT_AUTHOR_EMAIL, GIT_COMMITTER_NAME, GIT_COMMITTER_EMAIL]

github:
  programs: [gh]
  project_files: [.github]
  pass: [GH_HOST, GH_REPO]
  hosts: [github.com, githubusercontent.com]

rust:
  programs: [cargo, rustup]
  project_files: [Cargo.toml]
  read: ["$RUSTUP_HOME|~/.rustup"]
  pass: [RUSTUP_HOME, RUSTUP_TOOLCHAIN, RUSTUP_DIST_SERVER, RUSTFLAGS, RUST_BACKTRACE]
  registry_variables: [CARGO_REGISTRIES_*_INDEX]
  redirect: {CARGO_HOME: ~/.cargo}
  hosts: [crates.io, static.rust-lang.org]
  settings:
    - from: ["$CARGO_HOME/config.toml|~/.cargo/config.toml", "$CARGO_HOME/config|~/.cargo/config"]
      to: ~/.cargo/config.toml
      format: toml
      keep: [index, registry, replace-with, default, protocol, git-fetch-with-cli, "*publish-age"]

node:
  programs: [node, npm, bun, deno]
  project_files: [package.json]
  read:
    - $NVM_DIR/versions|~/.nvm/versions
    - $FNM_DIR/node-versions|~/.local/share/fnm/node-versions
    - $VOLTA_HOME/bin|~/.volta/bin
    - $VOLTA_HOME/tools|~/.volta/tools
    - $VOLTA_HOME/layout.v*|~/.volta/layout.v*
    - $PNPM_HOME/global|~/.local/share/pnpm/global
    - $PNPM_HOME/nodejs|~/.local/share/pnpm/nodejs
    - $PNPM_HOME/.tools|~/.local/share/pnpm/.tools
    - $BUN_INSTALL/install/global|~/.bun/install/global
  hide: ["{install}/etc/npmrc"]
  pass: [VOLTA_HOME, NODE_ENV]
  registry_variables: [NPM_CONFIG_REGISTRY, npm_config_registry, YARN_NPM_REGISTRY_SERVER, COREPACK_NPM_REGISTRY, BUN_CONFIG_REGISTRY]
  hosts: [registry.npmjs.org, registry.yarnpkg.com, nodejs.org]
  settings:
    - from: ["$NPM_CONFIG_USERCONFIG|~/.npmrc"]
      defaults: [$NPM_CONFIG_GLOBALCONFIG, "{install}/etc/npmrc", /etc/npmrc]
      variable: NPM_CONFIG_GLOBALCONFIG
      keep: [registry, "@*:registry", ignore-scripts, before, "min-release-age*", "allow-{git,remote,file,directory,scripts}*", strict-allow-scripts]
    - from: [~/.yarnrc.yml]
      to: ~/.yarnrc.yml
      format: yaml
      keep: [npmRegistryServer, enableScripts, npmMinimalAgeGate]
    - from: [~/.bunfig.toml]
      to: ~/.bunfig.toml
      format: toml
      keep: [registry, url, minimumReleaseAge]

# Left to itself, pnpm would put its store in a read-only folder, or in the project.
pnpm:
  programs: [pnpm]
  set: {pnpm_config_store_dir: ~/.cache/pnpm-store}
  files: {~/.config/pnpm/rc: "store-dir=~/.cache/pnpm-store\n"}

python:
  programs: [python3, python, uv, pyenv]
  project_files: [pyproject.toml, requirements.txt, setup.py]
  installs: [pyvenv.cfg]
  read:
    - $PYENV_ROOT|~/.pyenv
    - $UV_PYTHON_INSTALL_DIR|~/.local/share/uv/python
    - $UV_TOOL_DIR|~/.local/share/uv/tools
    - $PIPX_HOME/venvs|~/.local/share/pipx/venvs
    - ~/.local/lib/python*
  hide: ["{install}/pip.conf"]
  pass: [PYENV_ROOT, PYENV_VERSION, VIRTUAL_ENV, UV_PYTHON_INSTALL_DIR]
  registry_variables: [PIP_INDEX_URL, PIP_EXTRA_INDEX_URL, PIP_TRUSTED_HOST, UV_INDEX, UV_DEFAULT_INDEX, UV_INDEX_URL, UV_EXTRA_INDEX_URL]
  hosts: [pypi.org, files.pythonhosted.org]
  settings:
    - from: [$PIP_CONFIG_FILE, "$XDG_CONFIG_HOME/pip/pip.conf|~/.config/pip/pip.conf", ~/.pip/pip.conf]
      variable: PIP_CONFIG_FILE
      keep: ["{,extra?}index?url", "trusted?host", "no?index"]
    - from: ["$XDG_CONFIG_HOME/uv/uv.toml|~/.config/uv/uv.toml"]
      to: ~/.config/uv/uv.toml
      format: toml
      keep: ["{,extra-}index-url", url, name, default, explicit, index-strategy, exclude-newer]

conda:
  programs: [conda, mamba, micromamba]
  project_files: [environment.yml]
  installs: [conda-meta]
  hide: ["{install}/.condarc"]
  pass: [CONDA_PREFIX, CONDA_DEFAULT_ENV, CONDA_EXE]
  hosts: [conda.anaconda.org, repo.anaconda.com]
  settings:
    - from: ["$CONDARC|~/.condarc"]
      to: ~/.condarc
      format: yaml
      keep: [channels, default_channels, channel_alias, channel_priority]

go:
  programs: [go]
  project_files: [go.mod]
  installs: [pkg/tool]
  read: [$GOROOT]
  pass: [GOROOT, GOFLAGS, GOPRIVATE, GONOPROXY, GONOSUMDB, GOSUMDB, GOTOOLCHAIN, CGO_ENABLED]
  registry_variables: [GOPROXY]
  hosts: [proxy.golang.org, sum.golang.org, storage.googleapis.com]
  settings:
    - from: [$GOENV, "$XDG_CONFIG_HOME/go/env|~/.config/go/env"]
      to: ~/.config/go/env
      keep: [GOPROXY, GOPRIVATE, GONOPROXY, GONOSUMDB, GOSUMDB, GOFLAGS]

jvm:
  programs: [java, mvn, gradle, clojure, lein]
  project_files: [pom.xml, build.gradle, build.gradle.kts, deps.edn, project.clj]
  installs: [lib/modules, bin/m2.conf, init.d/readme.txt]
  read: [$JAVA_HOME, "$SDKMAN_DIR/candidates|~/.sdkman/candidates"]
  pass: [JAVA_HOME]
  hosts: [repo.maven.apache.org, repo1.maven.org, gradle.org, repo.clojars.org]
  settings:
    - from: [~/.m2/settings.xml]
      to: ~/.m2/settings.xml
      format: xml
      keep: [mirrors, activeProfiles, id, activation, repositories, pluginRepositories]

ruby:
  programs: [ruby, rbenv]
  project_files: [Gemfile]
  read: ["$RBENV_ROOT|~/.rbenv", ~/.rubies, ~/.rvm/rubies, ~/.rvm/gems, $GEM_HOME]
  set: {GEM_HOME: ~/.cache/gems}
  pass: [RBENV_ROOT, RBENV_VERSION, GEM_PATH]
  hosts: [rubygems.org]
  settings:
    - from: [~/.gemrc]
      to: ~/.gemrc
      format: yaml
      keep: [":sources"]
    - from: [~/.bundle/config]
      to: ~/.bundle/config
      format: yaml
      keep: [BUNDLE_MIRROR__*]

mise:
  programs: [mise]
  project_files: [mise.toml, .mise.toml]
  read: ["$MISE_DATA_DIR/installs|~/.local/share/mise/installs", "$MISE_DATA_DIR/plugins|~/.local/share/mise/plugins", ~/.tool-versions]
  pass: [MISE_DATA_DIR]
  hosts: [mise.jdx.dev, mise-versions.jdx.dev]
  settings:
    # The rest of this file may set secrets as variables.
    - from: ["$XDG_CONFIG_HOME/mise/config.toml|~/.config/mise/config.toml"]
      to: ~/.config/mise/config.toml
      keep: ["[[]tools]"]

asdf:
  programs: [asdf]
  project_files: [.tool-versions]
  read: ["$ASDF_DATA_DIR|~/.asdf", $ASDF_DIR, ~/.tool-versions]
  pass: [ASDF_DATA_DIR, ASDF_DIR]

nix:
  programs: [nix]
  project_files: [flake.nix, shell.nix]
  pass: [NIX_PATH, NIX_CC, NIX_BINTOOLS, NIX_CFLAGS_COMPILE, NIX_LDFLAGS, "NIX_*_WRAPPER_TARGET_*", PKG_CONFIG_PATH, LOCALE_ARCHIVE]
  hosts: [cache.nixos.org, channels.nixos.org]

homebrew:
  programs: [brew]
  project_files: [Brewfile]
  installs: [Cellar]
  hide: ["{install}/var"]
  pass: [HOMEBREW_PREFIX, HOMEBREW_CELLAR, HOMEBREW_REPOSITORY]
  hosts: [formulae.brew.sh, ghcr.io]

# In a user namespace root's files belong to nobody, and ssh refuses to include such a file.
openssh:
  programs: [ssh]
  copy: [/etc/ssh/ssh_config.d/*.conf, /etc/crypto-policies/back-ends/openssh.config]

# These two have no programs, so they apply only when named.
ssh:
  summary: the ssh agent, and ssh's config, known hosts and public keys
  sockets: [$SSH_AUTH_SOCK]
  pass: [SSH_AUTH_SOCK]
  copy: [~/.ssh/config, ~/.ssh/config.d/*, ~/.ssh/conf.d/*, ~/.ssh/known_hosts, ~/.ssh/*.pub]

gpu:
  summary: the GPU's devices and driver files
  devices: [/dev/nvidia*, /dev/dri, /dev/kfd, /dev/dxg]
  read: [/sys/bus/pci, /sys/class/drm, /sys/class/kfd, /sys/dev/char, /sys/devices, /sys/module, /run/opengl-driver, $CUDA_HOME, $CUDA_PATH]
  pass: [CUDA_HOME, CUDA_PATH, CUDA_VISIBLE_DEVICES, CUDA_DEVICE_ORDER, NVIDIA_VISIBLE_DEVICES, ROCM_PATH, HIP_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES]
