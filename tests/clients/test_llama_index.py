"""LlamaIndex answers questions about moraine's manual, with three published models behind one port."""

import re
from pathlib import Path

import pytest
import requests
from llama_index.core import ChatPromptTemplate, Document, VectorStoreIndex
from llama_index.core.node_parser import SentenceSplitter
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.llms.openai_like import OpenAILike
from llama_index.postprocessor.jinaai_rerank import JinaRerank

from server_process import serve

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
KEY = "one-key-for-all"

DOCS = Path(__file__).resolve().parents[2] / "docs" / "reference"
PAGES = ("server.md", "scheduling.md", "lora.md", "downloads.md")

# The default prompt is too much for so small a model.
PROMPT = ChatPromptTemplate.from_messages([("user", "{context_str}\n\nBy that text: {query_str}")])


@pytest.fixture(scope="module")
def server():
    with serve(CHAT, EMBEDDER, RERANKER, "--api-key", KEY) as running:
        yield running


@pytest.fixture(scope="module")
def engine(server):
    base = f"{server.url}/v1"
    paragraphs = [
        Document(text=text, metadata={"page": page}, excluded_llm_metadata_keys=["page"])
        for page in PAGES
        for text in (DOCS / page).read_text().split("\n\n")
    ]
    # In tiktoken's tokens, which leaves a margin within the embedder's 256.
    index = VectorStoreIndex.from_documents(
        paragraphs,
        transformations=[SentenceSplitter(chunk_size=128, chunk_overlap=0)],
        embed_model=OpenAILikeEmbedding(model_name=EMBEDDER, api_base=base, api_key=KEY, embed_batch_size=64),
    )
    return index.as_query_engine(
        llm=OpenAILike(
            model=CHAT, api_base=base, api_key=KEY, is_chat_model=True, temperature=0, max_tokens=48
        ),
        similarity_top_k=8,
        node_postprocessors=[JinaRerank(model=RERANKER, base_url=base, api_key=KEY, top_n=1)],
        text_qa_template=PROMPT,
    )


def count(server, name, model):
    series = re.escape(f'{name}{{model_name="{model}"}}')
    return float(re.search(rf"^{series} (\S+)$", requests.get(f"{server.url}/metrics").text, re.MULTILINE)[1])


@pytest.mark.parametrize(
    ("question", "page", "passage", "answer"),
    [
        ("Which versions of TLS does the port take?", "server.md", "TLS 1.2 or 1.3", r"1\.2.*1\.3"),
        ("What parses the Markdown of answers?", "server.md", "parsed by markdown-it", r"(?i)markdown-it"),
    ],
)
def test_a_question_about_the_manual_is_answered_from_the_right_passage(
    server, engine, question, page, passage, answer
):
    before = {model: count(server, "vllm:prompt_tokens_total", model) for model in (CHAT, EMBEDDER, RERANKER)}
    response = engine.query(question)

    (source,) = response.source_nodes
    assert source.metadata["page"] == page
    assert passage in source.text
    assert re.search(answer, str(response)), response
    assert all(count(server, "vllm:prompt_tokens_total", model) > tokens for model, tokens in before.items())
    assert count(server, "vllm:generation_tokens_total", EMBEDDER) == 0
