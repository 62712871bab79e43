"""The page's components, and where they stand."""

import gradio as gr

from pame.dialogue import AUDIO, TYPES
from pame.frontends.caution import CAUTION
from pame.frontends.web import views
from pame.inference.responder import Responder

GUESS, CHOOSE, MIRROR = "Guess it", "Let the model choose", "Mirror my type"
TRAITS = "Or type some letters, or Big Five scores: openness=0.9"
COMPARED = ["ENFP", "ISTJ", "ESTP", "INFJ"]


class Layout:
    """To be made inside `gr.Blocks`."""

    def __init__(self, responder: Responder) -> None:
        gr.Markdown(f"# PAME\n{CAUTION}", elem_id="caution")
        with gr.Tab("Chat"), gr.Row():
            with gr.Column(scale=3):
                self._chat(responder)
                self._steering(responder)
            with gr.Column(scale=2):
                self.restart = gr.Button("New conversation", size="md")
                self.perception = gr.HTML(views.perception(None), elem_id="perception")
        with gr.Tab("Compare types"):
            self.types = gr.CheckboxGroup(
                list(TYPES), value=COMPARED, label="Answer my last message as if my type were"
            )
            self.compare = gr.Button("Compare", variant="primary")
            self.comparison = gr.HTML("", elem_id="comparison")
        with gr.Tab("Rewrite"):
            self.sentence = gr.Textbox("", label="A sentence to make more empathetic", elem_id="sentence")
            self.guarded = gr.Checkbox(
                True, label="Guard the meaning: change no fact, and add no fact or promise"
            )
            with gr.Row():
                self.rewrite = gr.Button("Rewrite", variant="primary", scale=3)
                self.cancel = gr.Button("Cancel", elem_id="cancel")
            self.rewritten = gr.HTML("", elem_id="rewritten")

        # Through these, page.js talks to the server.
        self.dispatch = gr.Button(visible="hidden", elem_id="dispatch")
        self.dispatch_comparison = gr.Button(visible="hidden", elem_id="dispatch-comparison")
        self.outgoing = gr.MultimodalTextbox(visible=False)
        self.key, self.receipt = gr.Textbox("", visible=False), gr.Textbox("", visible=False)

    def _chat(self, responder: Responder) -> None:
        hears = AUDIO in responder.streams
        takes = ["a picture", "a clip"] * responder.sees_pictures + ["a recording"] * hears
        with gr.Column(elem_id="log"):  # from the bottom up
            gr.HTML('<div id="outbox"></div>')
            self.transcript = gr.HTML(views.transcript([]), elem_id="transcript")
        self.notice = gr.HTML("", elem_id="notice")
        self.message = gr.MultimodalTextbox(
            {"text": "", "files": []},
            label="Message",
            show_label=False,
            placeholder="Type a message",
            info=f"You can attach {' or '.join(takes)}." if takes else None,
            sources=["upload", "microphone"] if hears else ["upload"] if takes else [],
            file_count="multiple" if hears and responder.sees_pictures else "single",
            max_plain_text_length=2**31,  # or a long paste would become a file
            max_lines=6,
            autofocus=True,
            elem_id="message",
        )

    def _steering(self, responder: Responder) -> None:
        with gr.Row():
            self.user_type = gr.Dropdown(
                [GUESS, *TYPES], label="Your type", info=TRAITS, allow_custom_value=True
            )
            self.replier = gr.Textbox(
                "", label="Who replies", info="Left empty, the latest other speaker", max_lines=1
            )
        with gr.Row():
            self.persona = gr.Dropdown(
                [MIRROR, *TYPES],
                label="The reply's persona",
                info=TRAITS,
                allow_custom_value=True,
                visible=responder.takes_persona,
            )
            self.intent = gr.Dropdown(
                [CHOOSE, *responder.intents],
                label="The reply's intent",
                info="What it does",
                visible=bool(responder.intents),
            )
