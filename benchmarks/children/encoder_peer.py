"""The accurate preset's encoder as most people would serve it. It only encodes: no label is scored."""

from fastapi import FastAPI
from pydantic import BaseModel
from sentence_transformers import SentenceTransformer

app = FastAPI()
model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")


class Document(BaseModel):
    text: str


class Request(BaseModel):
    documents: list[Document]


@app.post("/v1/models/{name}/label")
def label(name: str, request: Request) -> list[list[float]]:
    return model.encode([document.text for document in request.documents])[:, :10].tolist()
