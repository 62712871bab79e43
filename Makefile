PYTHON ?= python3.11
VENV ?= .venv
DATASET ?= meld
RUN ?= checkpoints/$(if $(wildcard $(DATASET)/.),$(notdir $(abspath $(DATASET))),$(basename $(notdir $(DATASET))))
SPLIT ?= test
SEEDS ?= 0
LAVIS_VENV ?= .venv-lavis

BIN := $(VENV)/bin
READY := $(VENV)/.installed
LAVIS := $(LAVIS_VENV)/.installed
VISION = $(addprefix vision.backend=,$(BACKEND)) $(if $(filter lavis,$(BACKEND)),vision.lavis_python=$(LAVIS_VENV)/bin/python)
JOB = $(if $(filter-out 0,$(SLURM)),--slurm) $(if $(filter-out 0,$(DRY_RUN)),--dry-run) \
	$(call given,NODES,nodes) $(call given,GPUS,gpus) $(call given,TIME,time) \
	$(call given,PARTITION,partition) $(call given,ACCOUNT,account)
# Names such as TIME mean other things in a shell's environment.
given = $(if $(filter command,$(origin $(1))),slurm.$(2)=$($(1)))
NAMED_RUN = $(if $(filter command environment,$(origin RUN) $(origin DATASET)),"$(RUN)")
SETTINGS = $(strip $(addprefix -c ,$(CONFIG)) $(VISION) $(ARGS))

.PHONY: help install demo doctor prepare features pretrain finetune evaluate ablate bench generate chat serve raters rewrite test test-gpu test-slow test-slurm test-lavis lint

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-10s %s\n", $$1, $$2}' Makefile
	@echo
	@echo '  CONFIG="cpu no_mask" names configs, and ARGS="seed=1 data.root=DIR" overrides settings.'
	@echo '  SLURM=1 submits a job, with NODES, GPUS, TIME, PARTITION and ACCOUNT. DRY_RUN=1 prints its script.'

install: $(READY) ## Create the environment, which the other targets also do

$(READY): pyproject.toml constraints.txt
	@test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	@echo "Installing into $(VENV), which takes a few minutes." >&2
	@$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,dev]' >&2
	@touch $@

# LAVIS needs an old transformers, so it cannot share the environment.
$(LAVIS):
	@test -x $(LAVIS_VENV)/bin/python || $(PYTHON) -m venv $(LAVIS_VENV)
	@echo "Installing LAVIS into $(LAVIS_VENV), which takes several minutes." >&2
	@$(LAVIS_VENV)/bin/python -m pip install --quiet salesforce-lavis==1.0.2 'numpy<2' torch==2.14.1 torchvision==0.29.1 >&2
	@touch $@

demo: $(READY) ## Train a 3B model on a bundled corpus, and show a conversation; CONFIG=tiny is a quick check
	@$(BIN)/pame demo $(SETTINGS)
	@echo "For the pame command, first run: . $(BIN)/activate"

doctor: $(READY) ## Check the devices, their connection, the data and W&B
	@$(BIN)/pame doctor $(SETTINGS)

prepare: $(READY) ## Download all that training on DATASET=meld needs
	@$(BIN)/pame prepare "$(DATASET)" $(SETTINGS)

features: $(READY) $(if $(filter lavis,$(BACKEND)),$(LAVIS)) ## Encode the clips of DATASET=meld; BACKEND=lavis uses LAVIS
	@$(BIN)/pame features "$(DATASET)" $(SETTINGS)

pretrain: $(READY) ## Train on EmpatheticDialogues
	@$(BIN)/pame pretrain $(strip $(SETTINGS) $(JOB))

finetune: $(READY) ## Train the pretrained run on DATASET=meld
	@$(BIN)/pame finetune "$(DATASET)" $(strip $(SETTINGS) $(JOB))

evaluate: $(READY) ## Score RUN=checkpoints/meld on SPLIT=test
	@$(BIN)/pame evaluate "$(RUN)" --split $(SPLIT) $(ARGS)

ablate: $(READY) ## Fine-tune and evaluate the paper's six rows on DATASET=meld, with SEEDS=0
	@$(BIN)/pame ablate "$(DATASET)" --split $(SPLIT) --seeds "$(SEEDS)" $(strip $(SETTINGS) $(JOB))

bench: $(READY) ## Time PAME against TRL, llama.cpp and transformers; ROOT=DIR holds copies of the corpora
	@$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]' >&2 || \
		echo "The peers could not be installed, so their races are skipped." >&2
	@$(BIN)/pame bench $(if $(filter command,$(origin ROOT)),--root "$(ROOT)") $(SETTINGS)

generate: $(READY) ## Answer the dialogues in FILE=dialogues.jsonl with RUN
	@$(BIN)/pame generate "$(RUN)" "$(or $(FILE),$(error Name the dialogues with FILE=dialogues.jsonl))" $(ARGS)

chat: $(READY) ## Talk to RUN, or the newest finished run, in the terminal
	@$(BIN)/pame chat $(NAMED_RUN) $(ARGS)

serve: $(READY) ## The same in the browser, at http://127.0.0.1:7860
	@$(BIN)/pame serve $(NAMED_RUN) $(ARGS)

raters: $(READY) ## Train the empathy scorer and the dialog-act classifier, unless they are finished
	@for rater in empathy acts; do \
		grep -qs '"finished": true' checkpoints/$$rater/run.json || $(BIN)/pame $$rater train $(SETTINGS) || exit; done

# Through the environment, and unexpanded, so that neither make nor the shell reads the sentence.
rewrite: export PAME_TEXT = $(value TEXT)
unexport TEXT
rewrite: $(READY) ## Make TEXT="a sentence", or those in FILE, more empathetic
	@$(BIN)/pame rewrite $(ARGS) $(if $(FILE),--input "$(FILE)",-- "$$PAME_TEXT")

test: $(READY) ## Run the tests; PAME_DATA=DIR adds those on the real corpora
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

test-gpu: export HF_HUB_OFFLINE = 1
test-gpu: $(READY) ## The tests that need a GPU, and the benchmark on a bundled corpus; downloads nothing
	$(BIN)/python -m pytest -m gpu --durations 5 $(ARGS)
	$(BIN)/pame bench data.name=everyday trainer.accelerator=cuda --dialogues 32 --rounds 1

test-slow: $(READY) ## Real encoders, timings, compilation, and runs killed 20 times
	$(BIN)/python -m pytest -m slow -s $(ARGS)

test-slurm: $(READY) ## Start a real SLURM on 127.0.0.1, run jobs on it, and stop it
	$(BIN)/python -m pytest -m slurm $(ARGS)

test-lavis: $(READY) $(LAVIS) ## Run the real LAVIS, with random weights
	PAME_LAVIS_PYTHON=$(abspath $(LAVIS_VENV))/bin/python $(BIN)/python -m pytest -m lavis $(ARGS)

lint: $(READY) ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
