PYTHON ?= python3.11
VENV ?= .venv
DATASET ?= meld
RUN ?= checkpoints/$(DATASET)
SPLIT ?= test

BIN := $(VENV)/bin
READY := $(VENV)/.installed
SETTINGS = $(addprefix -c ,$(CONFIG)) $(ARGS)

.PHONY: help install demo pretrain finetune evaluate generate test lint

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "  make %-9s %s\n", $$1, $$2}' Makefile
	@echo
	@echo '  CONFIG="cpu no_mask" names configs, and ARGS="seed=1 data.root=DIR" overrides settings.'

install: $(READY) ## Create the environment, which the other targets also do

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,dev]' >&2
	touch $@

demo: $(READY) ## Both stages, evaluation and a few replies on small bundled corpora
	@$(BIN)/pame demo $(SETTINGS)

pretrain: $(READY) ## Train on EmpatheticDialogues
	@$(BIN)/pame pretrain $(SETTINGS)

finetune: $(READY) ## Train the pretrained run on DATASET=meld
	@$(BIN)/pame finetune "$(DATASET)" $(SETTINGS)

evaluate: $(READY) ## Score RUN=checkpoints/meld on SPLIT=test
	@$(BIN)/pame evaluate "$(RUN)" --split $(SPLIT) $(ARGS)

generate: $(READY) ## Answer the dialogues in FILE=dialogues.jsonl with RUN
	@$(BIN)/pame generate "$(RUN)" "$(or $(FILE),$(error Name the dialogues with FILE=dialogues.jsonl))" $(ARGS)

test: $(READY) ## Run the tests; PAME_DATA=DIR adds those on the real corpora
	$(BIN)/python -m pytest $(ARGS)

lint: $(READY) ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
