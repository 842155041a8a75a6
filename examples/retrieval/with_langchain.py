"""Embeds a few passages, finds those nearest to a question, and reranks them, with LangChain."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings
from openai import OpenAI
from pydantic import SecretStr


class Reranker(BaseDocumentCompressor):
    """Keeps the best documents. A ContextualCompressionRetriever takes it too."""

    base_url: str
    top_n: int = 2

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks = None
    ) -> list[Document]:
        body = {"query": query, "documents": [one.page_content for one in documents], "top_n": self.top_n}
        with OpenAI(base_url=self.base_url, api_key="unused") as client:
            ranking: Any = client.post("/rerank", body=body, cast_to=object)
        best = []
        for result in ranking["results"]:
            document = documents[result["index"]]
            metadata = document.metadata | {"relevance_score": result["relevance_score"]}
            best.append(Document(document.page_content, metadata=metadata))
        return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("--embedder", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--reranker", default="http://127.0.0.1:8001/v1")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    arguments = parser.parse_args()
    passages = Path(__file__).with_name("passages.txt").read_text().splitlines()

    embeddings = OpenAIEmbeddings(
        model=arguments.model,
        base_url=arguments.embedder,
        api_key=SecretStr("unused"),
        check_embedding_ctx_length=False,  # or it sends the ids of OpenAI's tokenizer in place of text
    )
    retriever = InMemoryVectorStore.from_texts(passages, embeddings).as_retriever(search_kwargs={"k": 4})
    candidates = retriever.invoke(arguments.question)
    for document in Reranker(base_url=arguments.reranker).compress_documents(candidates, arguments.question):
        print(f"{document.metadata['relevance_score']:6.2f}  {document.page_content}")


if __name__ == "__main__":
    main()
